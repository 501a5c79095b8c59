"""Removes the work that exporters leave in a graph."""

from ..speed_pass import SpeedPass
from .factors import divide_by_root, fold_factor
from .heads import keep_heads_apart, repeat_heads
from .idle_ops import drop_blank_mask, drop_idle_slice, drop_nan_guard
from .shape_ops import (
    drop_idle_reshape,
    fix_known_size,
    fix_reshape_target,
    merge_transposes,
    share_reshape_target,
    unbatch_transpose,
)

LEFTOVERS = SpeedPass(
    "leftovers",
    "Exporters' idle ops and computed shapes removed",
    [
        *(repeat_heads, keep_heads_apart, divide_by_root),
        *(drop_nan_guard, drop_blank_mask, drop_idle_slice),
        *(
            drop_idle_reshape,
            fix_known_size,
            fix_reshape_target,
            unbatch_transpose,
            merge_transposes,
            fold_factor,
            share_reshape_target,
        ),
    ],
    always_pays=True,
)
