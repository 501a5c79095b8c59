"""INT8 post-training quantization of ONNX models that checks its own work."""

from .api import list_ops, quantize
from .choices import Form, ScaleAlgo
from .comparison import Comparison, compare
from .config import QuantizerConfig
from .errors import ConfigError, DataError, ModelError, QuantizerError, QuantizerWarning
from .op_table import OpSpec
from .plan import Plan
from .propagation import QuantParams
from .result import QuantizedModel

__all__ = [
    "Comparison",
    "ConfigError",
    "DataError",
    "Form",
    "ModelError",
    "OpSpec",
    "Plan",
    "QuantParams",
    "QuantizedModel",
    "QuantizerConfig",
    "QuantizerError",
    "QuantizerWarning",
    "ScaleAlgo",
    "compare",
    "list_ops",
    "quantize",
]
