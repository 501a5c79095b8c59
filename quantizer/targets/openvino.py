"""The `openvino` target is OpenVINO's CPU plugin, which runs only static Q/DQ on integers."""

from dataclasses import replace

from ..core.choices import Form
from .portable import PORTABLE
from .runtimes import OPENVINO_RUNTIME

OPENVINO = replace(
    PORTABLE,
    runtime=OPENVINO_RUNTIME,
    forms=frozenset({Form.STATIC, Form.STORAGE, Form.FLOAT}),
    folds_storage=False,
    fused_ops=frozenset({"HardSigmoid", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"}),
    products_as_qdq=True,
)
