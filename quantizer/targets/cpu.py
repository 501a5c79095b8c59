"""The `cpu` target is onnxruntime on any CPU, with onnxruntime's own integer ops."""

from ..graph.basics import MICROSOFT
from ..propagation import INT8_WEIGHTS, QuantSpec
from .runtimes import ONNXRUNTIME
from .target_spec import TargetSpec

CPU = TargetSpec(
    runtime=ONNXRUNTIME,
    activations=QuantSpec(bits=8, signed=False, symmetric=False),
    weights=INT8_WEIGHTS,
    domains=frozenset({"", MICROSOFT}),
    clips_integers=True,
    # QLinearSoftmax rounds 1 / scale to a whole number, so its scale must be 1 / 256.
    output_ranges={"Softmax": (0, 255 / 256)},
    pair_safe=True,
)
