"""The `cpu` target is onnxruntime on any CPU, with onnxruntime's own integer ops."""

from ..graph.basics import MICROSOFT
from ..propagation import QuantSpec
from .runtimes import ONNXRUNTIME
from .target_spec import TargetSpec

CPU = TargetSpec(
    runtime=ONNXRUNTIME,
    activations=QuantSpec(bits=8, signed=False, symmetric=False),
    weights=QuantSpec(bits=8, signed=True, symmetric=True, axis="channel"),
    domains=frozenset({"", MICROSOFT}),
    pair_safe=True,
)
