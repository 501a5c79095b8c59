"""The runtimes that a file can be made for. A new target is a row, and a member of `Target`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ..core.choices import Form, Target
from ..data.sample import Sample
from ..graph.basics import MICROSOFT
from ..runtime import on_openvino
from ..runtime.kernels import Kernel, measure_kernels
from ..runtime.sessions import Opener, Session, open_session, session_options


@dataclass(frozen=True)
class Runtime:
    """Each function takes a model, its threads, and the libraries with its custom ops.

    `integer_ops` names the nodes that a session runs on integers, if the runtime tells.
    """

    name: str
    open: Callable[[ir.Model, int, Sequence[Path]], Session]
    kernels: Callable[[ir.Model, int, Sequence[Path], Sample], tuple[Kernel, ...]]
    integer_ops: Callable[[Session], set[str]] | None = None


@dataclass(frozen=True)
class TargetSpec:
    """Forms may write ops of `domains`."""

    domains: frozenset[str]
    runtime: Runtime
    forms: frozenset[Form] | None = None  # all
    # Ops that join the kernel of the layer before them, unless a QuantizeLinear comes between.
    # With any, every layer can write floats.
    fused_ops: frozenset[str] = frozenset()
    products_as_qdq: bool = False  # it runs MatMulInteger in float
    folds_storage: bool = True  # so that it is as fast as float
    pairs_by_position: bool = False  # a Conv's weights must be pair-safe as oneDNN pairs them too

    def opener(self, libraries: Sequence[Path]) -> Opener:
        return lambda model, threads: self.runtime.open(model, threads, libraries)


def _open(model: ir.Model, threads: int, libraries: Sequence[Path]) -> Session:
    return open_session(model, session_options(threads=threads, libraries=libraries))


def _kernels(
    model: ir.Model, threads: int, libraries: Sequence[Path], calls: Sample
) -> tuple[Kernel, ...]:
    return measure_kernels(model, session_options(threads=threads, libraries=libraries), calls)


ONNXRUNTIME = Runtime("onnxruntime", _open, _kernels)
OPENVINO = Runtime(
    "OpenVINO",
    lambda model, threads, _: on_openvino.Compiled(model, threads),
    lambda model, threads, _, calls: on_openvino.kernels_of(model, threads, calls),
    on_openvino.Compiled.integer_ops,
)

TARGETS = {
    Target.CPU: TargetSpec(frozenset({"", MICROSOFT}), ONNXRUNTIME),
    Target.PORTABLE: TargetSpec(frozenset({""}), ONNXRUNTIME, pairs_by_position=True),
    Target.OPENVINO: TargetSpec(
        frozenset({""}),
        OPENVINO,
        frozenset({Form.STATIC, Form.STORAGE, Form.FLOAT}),
        frozenset({"HardSigmoid", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"}),
        products_as_qdq=True,
        folds_storage=False,
        pairs_by_position=True,
    ),
}
