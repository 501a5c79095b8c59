"""Chooses each layer's form, and repairs it, by measuring the model's outputs and its speed."""

from .equalization import equalize
from .other_weights import judged_first_forms
from .repairs import repairs_of
from .search import Seen, Tuned, tune
from .sensitivity import blame
from .speed_passes import apply_sure_passes, try_speed_passes

__all__ = [
    "Seen",
    "Tuned",
    "apply_sure_passes",
    "blame",
    "equalize",
    "judged_first_forms",
    "repairs_of",
    "try_speed_passes",
    "tune",
]
