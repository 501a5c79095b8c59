"""The `openvino` target is OpenVINO's CPU plugin, which runs only static Q/DQ on integers."""

from ..core.choices import Form
from ..propagation import QuantSpec
from .runtimes import OPENVINO_RUNTIME
from .target_spec import TargetSpec

OPENVINO = TargetSpec(
    runtime=OPENVINO_RUNTIME,
    activations=QuantSpec(bits=8, signed=False, symmetric=False),
    weights=QuantSpec(bits=8, signed=True, symmetric=True, axis="channel"),
    forms=frozenset({Form.STATIC, Form.STORAGE, Form.FLOAT}),
    folds_storage=False,
    fused_ops=frozenset({"HardSigmoid", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"}),
    products_as_qdq=True,
    clips_integers=True,
    output_ranges={"Softmax": (0, 255 / 256)},  # as for `cpu`
    pair_safe=True,
    pairs_by_position=True,
)
