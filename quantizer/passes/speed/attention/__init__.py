"""Writes attention as onnxruntime's MultiHeadAttention, with its cache and rotary embedding."""

from ....graph.basics import MICROSOFT
from ..leftovers.shape_ops import unbatch_transpose
from ..speed_pass import SpeedPass
from .fusing import fuse
from .matching import weighs_values
from .sizes import copy_no_size, fix_head_count, read_sizes_at_source

_PRELUDE = SpeedPass(
    "sizes",
    "Sizes read where they arise",
    {"Reshape": [fix_head_count, unbatch_transpose, copy_no_size], "Shape": [read_sizes_at_source]},
)
FUSE_ATTENTION = SpeedPass(
    "fuse_attention",
    "Attention as one kernel",
    {"Softmax": [fuse]},
    domain=MICROSOFT,
    prelude=_PRELUDE,
)

__all__ = ["FUSE_ATTENTION", "weighs_values"]
