"""The runtimes on which a target's models are evaluated and profiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ..data.sample import Sample
from ..runtime import on_openvino
from ..runtime.kernels import Kernel, measure_kernels
from ..runtime.sessions import Session, open_session, session_options


@dataclass(frozen=True)
class Runtime:
    """A runtime opens a model as a session, and profiles its kernels.

    `open` and `kernels` take a model, its threads, and the libraries with its custom ops.
    `integer_ops` names the nodes that a session runs on integers, if the runtime tells.
    """

    name: str
    open: Callable[[ir.Model, int, Sequence[Path]], Session]
    kernels: Callable[[ir.Model, int, Sequence[Path], Sample], tuple[Kernel, ...]]
    integer_ops: Callable[[Session], set[str]] | None = None


def _open(model: ir.Model, threads: int, libraries: Sequence[Path]) -> Session:
    return open_session(model, session_options(threads=threads, libraries=libraries))


def _kernels(
    model: ir.Model, threads: int, libraries: Sequence[Path], calls: Sample
) -> tuple[Kernel, ...]:
    return measure_kernels(model, session_options(threads=threads, libraries=libraries), calls)


ONNXRUNTIME = Runtime("onnxruntime", _open, _kernels)
OPENVINO_RUNTIME = Runtime(
    "OpenVINO",
    lambda model, threads, _: on_openvino.Compiled(model, threads),
    lambda model, threads, _, calls: on_openvino.kernels_of(model, threads, calls),
    on_openvino.Compiled.integer_ops,
)
