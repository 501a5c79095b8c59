"""Removes the work that exporters leave in a graph."""

from ..speed_pass import SpeedPass
from .factors import fold_factor
from .idle_ops import drop_blank_mask, drop_idle_slice, drop_nan_guard
from .shape_ops import fix_known_size, fix_reshape_target, merge_transposes, unbatch_transpose

LEFTOVERS = SpeedPass(
    "leftovers",
    1,
    "Exporters' idle ops and computed shapes removed",
    [
        *(drop_nan_guard, drop_blank_mask, drop_idle_slice),
        *(fix_known_size, fix_reshape_target, unbatch_transpose, merge_transposes, fold_factor),
    ],
    always_pays=True,
)
