"""`quantizer record`: runs a user's script as Python would, inside `record`."""

import runpy
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..core.errors import DataError, QuantizerError
from ..core.progress import is_open
from .output_checks import check_distinct, check_writable
from .recording_calls import record


def record_script(
    script: str, arguments: Sequence[str], output: str, tell: Callable[[str, object], None]
) -> int:
    """Returns the script's exit code. What was recorded is saved, however the script ends."""
    if not Path(script).is_file():
        raise QuantizerError(f"The script {script} does not exist. Name a Python file.")
    check_distinct([output], [script])
    check_writable(output)
    target = Path(output).absolute()  # the script may change the folder
    with ExitStack() as block:
        recording = block.enter_context(record())
        code = _run(script, arguments)
        with warnings.catch_warnings(record=True, action="always") as caught:
            block.close()
    for warning in caught:
        tell("warning", warning.message)
    if not recording.tracks:
        if code:
            return code
        raise DataError(f"{script} made no call to InferenceSession.run, so nothing was written.")
    recording.save(target)
    tell("wrote", f"{output}: {', '.join(map(str, recording.tracks))}")
    return code


def _run(script: str, arguments: Sequence[str]) -> int:
    argv, path, before = sys.argv, list(sys.path), set(threading.enumerate())
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).resolve().parent))
    try:
        runpy.run_path(script, run_name="__main__")
        for thread in set(threading.enumerate()) - before:
            # The idle workers of a pool end only as Python exits.
            if not thread.daemon and not thread.name.startswith("ThreadPoolExecutor"):
                thread.join()
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        if is_open(sys.stderr):
            sys.stderr.write(f"{end.code}\n")
        return 1
    except KeyboardInterrupt:  # the way to stop a server
        return 130
    except Exception:
        if is_open(sys.stderr):
            traceback.print_exc()
        return 1
    finally:
        sys.argv, sys.path[:] = argv, path
    return 0
