"""The runtimes that a file can be made for. A new target is a row, and a member of `Target`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ..core.choices import Target
from ..core.graphs import MICROSOFT
from .sessions import Session, open_session, session_options

Opener = Callable[[ir.Model, int], Session]  # a model, and the threads to run it on


@dataclass(frozen=True)
class TargetSpec:
    """Forms may write ops of `domains`. `open` also takes the libraries with custom ops."""

    domains: frozenset[str]
    open: Callable[[ir.Model, int, Sequence[Path]], Session]

    def opener(self, libraries: Sequence[Path]) -> Opener:
        return lambda model, threads: self.open(model, threads, libraries)


def _on_onnxruntime(model: ir.Model, threads: int, libraries: Sequence[Path]) -> Session:
    return open_session(model, session_options(threads=threads, libraries=libraries))


TARGETS = {
    Target.CPU: TargetSpec(frozenset({"", MICROSOFT}), _on_onnxruntime),
    Target.PORTABLE: TargetSpec(frozenset({""}), _on_onnxruntime),
}
