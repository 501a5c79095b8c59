"""Removes the work that exporters leave in a graph."""

from ..speed_pass import SpeedPass
from . import factors, heads, idle_ops, shape_ops

LEFTOVERS = SpeedPass(
    "leftovers",
    "Exporters' idle ops and computed shapes removed",
    {
        "Add": [idle_ops.drop_blank_mask],
        "Div": [factors.fold_factor],
        "Gather": [shape_ops.fix_known_size],
        "Mul": [factors.divide_by_root, factors.fold_factor],
        "Reshape": [
            heads.repeat_heads,
            heads.keep_heads_apart,
            shape_ops.drop_idle_reshape,
            shape_ops.fix_reshape_target,
            shape_ops.unbatch_transpose,
            shape_ops.share_reshape_target,
        ],
        "Slice": [idle_ops.drop_idle_slice],
        "Transpose": [shape_ops.merge_transposes],
        "Where": [idle_ops.drop_nan_guard],
    },
    always_pays=True,
)
