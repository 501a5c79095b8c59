"""The `portable` target is any CPU runtime, so its files hold standard ONNX ops only."""

from ..propagation import QuantSpec
from .runtimes import ONNXRUNTIME
from .target_spec import TargetSpec

PORTABLE = TargetSpec(
    runtime=ONNXRUNTIME,
    activations=QuantSpec(bits=8, signed=False, symmetric=False),
    weights=QuantSpec(bits=8, signed=True, symmetric=True, axis="channel"),
    clips_integers=True,
    output_ranges={"Softmax": (0, 255 / 256)},  # as for `cpu`
    pair_safe=True,
    pairs_by_position=True,
)
