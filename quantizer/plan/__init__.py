"""A plan says what each op becomes and why. This package defines it, and the parts of its file."""

from .decisions import BIAS, LONG_BLOCK, OFFSET, SHORT_BLOCK, SMOOTHING, OpPlan, Plan, quantized_key

__all__ = [
    "BIAS",
    "LONG_BLOCK",
    "OFFSET",
    "SHORT_BLOCK",
    "SMOOTHING",
    "OpPlan",
    "Plan",
    "quantized_key",
]
