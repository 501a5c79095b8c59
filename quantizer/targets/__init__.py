"""Describes the runtimes and devices that a file can be made for, one module for each."""

from ..core.choices import Target
from .cpu import CPU
from .openvino import OPENVINO
from .portable import PORTABLE
from .runtimes import ONNXRUNTIME
from .target_spec import TargetSpec

TARGETS = {Target.CPU: CPU, Target.PORTABLE: PORTABLE, Target.OPENVINO: OPENVINO}

__all__ = ["ONNXRUNTIME", "TARGETS", "TargetSpec"]
