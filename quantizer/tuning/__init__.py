"""Chooses each layer's form, and repairs it, by measuring the model's outputs and its speed."""

from .equalization import equalize
from .repairs import repairs_of
from .search import Tuned, tune
from .sensitivity import blame

__all__ = ["Tuned", "blame", "equalize", "repairs_of", "tune"]
