"""Chooses each layer's form, and repairs it, by measuring the model's outputs and its speed."""

from .equalization import equalize
from .fallback import fall_back, safest_model
from .repairs import repairs_of
from .search import Seen, Tuned, by_rules, tune
from .sensitivity import blame
from .speed_passes import apply_sure_passes, try_speed_passes

__all__ = [
    "Seen",
    "Tuned",
    "apply_sure_passes",
    "blame",
    "by_rules",
    "equalize",
    "fall_back",
    "repairs_of",
    "safest_model",
    "try_speed_passes",
    "tune",
]
