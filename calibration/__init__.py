"""Fold activations into histograms, and choose quantization ranges from them."""

from .channels import ChannelRanges
from .collector import collect, merge_histograms
from .histogram import Histogram
from .kl import kl_range
from .peaks import Peaks
from .ranges import lost_share, max_range, mse_range, percentile_range

__all__ = [
    "ChannelRanges",
    "Histogram",
    "Peaks",
    "collect",
    "kl_range",
    "lost_share",
    "max_range",
    "merge_histograms",
    "mse_range",
    "percentile_range",
]
