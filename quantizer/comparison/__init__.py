"""Puts any two models side by side: accuracy, fidelity, latency, size and kernels."""

from .measuring import compare
from .results import Comparison

__all__ = ["Comparison", "compare"]
