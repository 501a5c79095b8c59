"""The runtimes on which a target's models are evaluated and profiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
    A `literal` runtime runs each Q/DQ as it is written, and fuses none into an integer kernel.
    """

    name: str
    open: Callable[[ir.Model, int, Sequence[Path]], Session]
    kernels: Callable[[ir.Model, int, Sequence[Path], Sample], tuple[Kernel, ...]]
    integer_ops: Callable[[Session], set[str]] | None = None
    literal: bool = False


def _open(
    model: ir.Model, threads: int, libraries: Sequence[Path], optimize: bool = True
) -> Session:
    options = session_options(threads=threads, optimize=optimize, libraries=libraries)
    return open_session(model, options)


def _kernels(
    model: ir.Model, threads: int, libraries: Sequence[Path], calls: Sample, optimize: bool = True
) -> tuple[Kernel, ...]:
    options = session_options(threads=threads, optimize=optimize, libraries=libraries)
    return measure_kernels(model, options, calls)


ONNXRUNTIME = Runtime("onnxruntime", _open, _kernels)
# For a target whose types onnxruntime has no kernels for, or whose device is not at hand.
LITERAL_QDQ = Runtime(
    "onnxruntime", partial(_open, optimize=False), partial(_kernels, optimize=False), literal=True
)
OPENVINO_RUNTIME = Runtime(
    "OpenVINO",
    lambda model, threads, _: on_openvino.Compiled(model, threads),
    lambda model, threads, _, calls: on_openvino.kernels_of(model, threads, calls),
    on_openvino.Compiled.integer_ops,
)
