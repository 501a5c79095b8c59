"""Lists the passes that compute the same function faster. Tuning decides which stay."""

from .attention import FUSE_ATTENTION
from .channel_alignment import ALIGN_CHANNELS
from .conv1d import CONV1D_AS_MATMUL
from .conv2d import CONV1D_AS_CONV2D
from .dead_rows import DEAD_ROWS
from .input_affine import FOLD_INPUT_AFFINE
from .left_weights import LEFT_WEIGHTS
from .leftovers import LEFTOVERS
from .moves import MERGE_MOVES
from .pad_folding import FOLD_PADS
from .speed_pass import SpeedPass
from .stem import STEM
from .transposed_convs import TRANSPOSED_CONVS
from .unfusing import UNFUSE_ATTENTION, UNFUSE_LAYERS
from .upsampling import UPSAMPLING

# In running order: each may uncover work for those after it.
SPEED_PASSES = [
    UNFUSE_LAYERS,
    UNFUSE_ATTENTION,
    LEFTOVERS,
    FOLD_PADS,
    FOLD_INPUT_AFFINE,
    DEAD_ROWS,
    LEFT_WEIGHTS,
    CONV1D_AS_MATMUL,
    TRANSPOSED_CONVS,
    CONV1D_AS_CONV2D,
    STEM,
    ALIGN_CHANNELS,
    UPSAMPLING,
    MERGE_MOVES,
    FUSE_ATTENTION,  # last, since shape inference does not know its op
]

__all__ = ["SPEED_PASSES", "SpeedPass"]
