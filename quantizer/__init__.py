"""INT8 post-training quantization of ONNX models that checks its own work."""

from .api import quantize
from .calibrating import calibrate
from .choices import Form, ScaleAlgo
from .comparison import Comparison, compare
from .config import QuantizerConfig
from .errors import ConfigError, DataError, ModelError, QuantizerError, QuantizerWarning
from .listing import list_ops
from .op_table import OpSpec
from .plan import Plan
from .propagation import QuantParams
from .result import QuantizedModel
from .saved_calibration import Calibration

__all__ = [
    "Calibration",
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
    "calibrate",
    "compare",
    "list_ops",
    "quantize",
]
