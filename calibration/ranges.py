"""Chooses ranges for 256 levels: `low <= 0 <= high`, and never past the data except to reach 0.

A threshold `t` stands for the range [max(minimum, -t), min(maximum, t)]. The searches measure in
bin widths, so that neither huge nor tiny values overflow.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .histogram import Histogram

LEVELS = 256
_CANDIDATES = 128


def max_range(histogram: Histogram) -> tuple[float, float]:
    """Return the range that clips nothing."""
    return min(histogram.minimum, 0.0), max(histogram.maximum, 0.0)


def percentile_range(histogram: Histogram, percentile: float) -> tuple[float, float]:
    """Return the range that keeps `percentile` percent of the non-zero values, by magnitude.

    Zeros are left out: they are exact in any range, and would collapse that of a sparse tensor.
    """
    if not 0 < percentile <= 100:
        raise ValueError(f"The percentile must be above 0 and at most 100, not {percentile}.")
    if not histogram.counts.any():
        return max_range(histogram)
    kept = np.cumsum(magnitude_counts(histogram))
    last_bin = int(np.searchsorted(kept, kept[-1] * (percentile / 100)))
    return clipped_range(histogram, last_bin + 1)


def mse_range(histogram: Histogram) -> tuple[float, float]:
    """Return the range with the least squared error from rounding and clipping together."""
    if not histogram.counts.any():
        return max_range(histogram)
    thresholds = candidate_thresholds(histogram, LEVELS // 2)
    low, high = _max_range_in_bins(histogram)
    lows, highs = np.maximum(low, -thresholds), np.minimum(high, thresholds)
    steps = ((highs - lows) / (LEVELS - 1))[:, None]
    levels = (np.arange(LEVELS) + np.round(lows[:, None] / steps)) * steps

    indices = np.arange(histogram.bins.start, histogram.bins.stop)
    centres = np.clip(indices + np.sign(indices) / 2, low, high)
    borders = np.searchsorted(centres, levels[:, :-1] + steps / 2)
    borders = np.pad(borders, ((0, 0), (1, 1)), constant_values=(0, centres.size))
    counts = histogram.counts.astype(np.float64)
    mass, moment = sums_between(counts, borders), sums_between(counts * centres, borders)
    # The sum of (x - level)^2, less the sum of x^2, which all candidates share.
    errors = (levels * (levels * mass - 2 * moment)).sum(axis=1)
    return clipped_range(histogram, int(thresholds[errors.argmin()]))


def lost_share(histogram: Histogram, scale: float) -> float:
    """Return the share of the non-zero values that round to zero at this scale."""
    if not histogram.counts.any():
        return 0.0
    half_step = math.ldexp(scale, -histogram.exponent) / 2
    below = np.concatenate([[0], np.cumsum(magnitude_counts(histogram))])
    return float(np.interp(half_step, np.arange(below.size), below) / below[-1])


def magnitude_counts(histogram: Histogram) -> NDArray[np.float64]:
    """Return the histogram of the magnitudes of the non-zero values, from bin 0."""
    magnitudes = np.abs(np.arange(histogram.bins.start, histogram.bins.stop))
    return np.bincount(magnitudes, histogram.counts.astype(np.float64)).astype(np.float64)


def candidate_thresholds(histogram: Histogram, smallest: int) -> NDArray[np.int64]:
    """Return thresholds in bin widths, widest first, so that a tie clips the least."""
    spaced = np.geomspace(smallest, _full_threshold(histogram), _CANDIDATES)
    return np.unique(spaced.round().astype(np.int64))[::-1]


def clipped_range(histogram: Histogram, threshold: int) -> tuple[float, float]:
    """Return the range for a threshold in bin widths."""
    low, high = max_range(histogram)
    if threshold >= _full_threshold(histogram):
        return low, high
    limit = math.ldexp(threshold, histogram.exponent)
    return max(low, -limit), min(high, limit)


def sums_between(values: NDArray[np.float64], borders: NDArray[np.int64]) -> NDArray[np.float64]:
    """Sum `values` from each index in a row of `borders` up to the next."""
    return np.diff(np.concatenate([[0.0], np.cumsum(values)])[borders])


def _full_threshold(histogram: Histogram) -> int:
    return max(1 - histogram.bins.start, histogram.bins.stop)


def _max_range_in_bins(histogram: Histogram) -> tuple[float, float]:
    low, high = max_range(histogram)
    return math.ldexp(low, -histogram.exponent), math.ldexp(high, -histogram.exponent)
