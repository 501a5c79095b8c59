"""Runs as a recorded command's Python starts, and sends its sessions' calls to the recorder.

That Python may lack the package and be as old as 3.9. It imports onnxruntime when the program does,
since the program may have settings to make first.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_ADDRESS = os.environ.get("QUANTIZER_RECORDER", "")


class _Recorder:
    """Each call of a method waits until the recorder has it, so no way of ending loses one."""

    def __init__(self) -> None:
        import pickle
        from multiprocessing.connection import Client

        def ask(*request: object) -> object:
            # A connection for each, so that threads, forks and signals cannot mix two of them.
            with Client(_ADDRESS) as connection:
                if os.name == "posix":  # gevent leaves it otherwise
                    os.set_blocking(connection.fileno(), True)
                connection.send_bytes(pickle.dumps(request, protocol=4))
                return connection.recv()

        self._ask = ask

    def __getattr__(self, method: str) -> object:
        return lambda *arguments: self._ask(method, arguments)


def _intercept() -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    path = os.path.join(os.path.dirname(_FOLDER), "interception.py")
    spec = spec_from_file_location("quantizer_interception", path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.listen(_Recorder())


class _AfterImport:
    """An import finder that leaves the finding to the others, and only adds a last step."""

    def find_spec(self, name: str, *details: Any) -> ModuleSpec | None:
        if name != "onnxruntime":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        spec = next(filter(None, (finder.find_spec(name, *details) for finder in others)), None)
        if spec and spec.loader:
            loader, load = spec.loader, spec.loader.exec_module

            def load_and_intercept(module: ModuleType) -> None:
                del loader.exec_module
                load(module)
                _intercept()

            loader.exec_module = load_and_intercept  # type: ignore[method-assign]
        return spec


if __name__ == "sitecustomize":
    if _ADDRESS:
        sys.meta_path.insert(0, _AfterImport())
    # Make way for the user's own. If there is none, Python expects this import's error.
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    del sys.modules[__name__]
    __import__(__name__)
