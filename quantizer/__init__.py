"""INT8 post-training quantization of ONNX models that checks its own work."""

from pathlib import Path as _Path

# Where git has no symbolic links, `calibration` and `propagation` are only beside this folder.
if _Path(__file__).with_name("calibration").is_file():
    __path__.append(str(_Path(__file__).parents[1]))

from .api.calibrating import calibrate
from .api.comparing import compare
from .api.listing import list_ops
from .api.quantizing import quantize
from .api.recording_calls import record
from .api.result import QuantizedModel
from .api.saved_calibration import Calibration
from .config import QuantizerConfig
from .core.choices import Form, ScaleAlgo
from .core.errors import (
    AccuracyError,
    ConfigError,
    DataError,
    ModelError,
    QuantizerError,
    QuantizerWarning,
)
from .data.feeds.pictures import image_folder
from .data.recording import Recording
from .ops.op_spec import OpSpec
from .plan import Plan
from .propagation import QuantParams
from .report.comparison import Comparison

__all__ = [
    "AccuracyError",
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
    "Recording",
    "ScaleAlgo",
    "calibrate",
    "compare",
    "image_folder",
    "list_ops",
    "quantize",
    "record",
]
