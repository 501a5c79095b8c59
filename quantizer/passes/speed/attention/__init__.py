"""Writes attention as onnxruntime's MultiHeadAttention, with its cache and rotary embedding."""

from ....graph.basics import MICROSOFT
from ..speed_pass import SpeedPass
from .fusing import fuse
from .sizes import read_sizes_at_source

FUSE_ATTENTION = SpeedPass(
    "fuse_attention",
    "Attention as one kernel",
    {"Softmax": [fuse]},
    domain=MICROSOFT,
    prelude=SpeedPass("sizes", "Sizes read where they arise", {"Shape": [read_sizes_at_source]}),
)
