"""Finds the range whose quantized distribution is closest to the real one in KL divergence.

For each candidate, P is the histogram with the outliers added to its outermost non-empty bins, and
Q is the clipped histogram, merged to the levels and spread back over its non-empty bins. The plain
search clips too much in three cases, and each has a remedy here:

- A spike (zero after a ReLU, a constant background, a pixel value) is one value, which a level
holds without spreading it. It is the same in P and Q unless it is clipped. - Sampling noise looks
like detail that only narrow levels keep. Its expected part is subtracted. - The divergence counts
outliers but ignores how far out they are. Their energy is bounded.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import xlogy

from .histogram import Histogram
from .ranges import (
    LEVELS,
    candidate_thresholds,
    clipped_range,
    magnitude_counts,
    max_range,
    sums_between,
)

# A candidate competes only if its squared clipping error is within this share of the signal's.
MAX_CLIPPED_ENERGY = 1e-3
_SPIKE_WINDOW = 9


def kl_range(histogram: Histogram) -> tuple[float, float]:
    """Return the range with the smallest divergence among those that clip little energy."""
    if not histogram.counts.any():
        return max_range(histogram)
    thresholds = candidate_thresholds(histogram, smallest_safe_threshold(histogram))
    scores = divergences(histogram, thresholds)
    return clipped_range(histogram, int(thresholds[scores.argmin()]))


def smallest_safe_threshold(histogram: Histogram) -> int:
    """Return the smallest threshold, in bin widths, that `MAX_CLIPPED_ENERGY` allows."""
    counts = magnitude_counts(histogram)
    thresholds = np.arange(counts.size)
    centres = thresholds + 0.5
    mass, moment, energy = (np.cumsum((counts * centres**n)[::-1])[::-1] for n in range(3))
    clipped_energy = energy - 2 * thresholds * moment + thresholds**2 * mass
    unsafe = np.count_nonzero(clipped_energy > MAX_CLIPPED_ENERGY * energy[0])
    # The histogram cannot judge levels finer than its bins, and some bin has to stay inside.
    return max(int(unsafe), LEVELS, int(np.flatnonzero(counts)[0]) + 1)


def without_spikes(histogram: Histogram) -> NDArray[np.float64]:
    """Return the counts with each spike cut down to its surroundings; no bin becomes empty."""
    counts = histogram.counts.astype(np.float64)
    half = _SPIKE_WINDOW // 2
    windows = sliding_window_view(np.pad(counts, half), _SPIKE_WINDOW)
    median = np.sort(windows, axis=1)[:, half]
    # Four standard deviations of counting noise, with room for slopes and for sparse bins.
    is_spike = counts > 1.25 * median + 4 * np.sqrt(median) + 2
    if 0 in histogram.bins:
        is_spike[-histogram.bins.start] = True  # It is twice as wide as the others.
    return np.where(is_spike, np.minimum(counts, np.maximum(median, 1)), counts)


def divergences(histogram: Histogram, thresholds: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return KL(P, Q), less its expected sampling noise, for each threshold in bin widths."""
    counts = histogram.counts.astype(np.float64)
    smooth = without_spikes(histogram)
    borders = _level_borders(histogram.bins, thresholds)
    mass = sums_between(smooth, borders)
    occupied = sums_between((smooth > 0).astype(np.float64), borders)
    q = mass / np.maximum(occupied, 1)

    # The sum of p log(p / q) in counts, first without the outliers. Q is flat within a level.
    ends = borders[:, [0, -1]]
    score = sums_between(smooth * np.log(np.maximum(smooth, 1)), ends)[:, 0] - xlogy(mass, q).sum(
        axis=1
    )

    below, inside, above = sums_between(
        counts, np.pad(ends, ((0, 0), (1, 1)), constant_values=(0, counts.size))
    ).T
    filled = np.flatnonzero(smooth)
    first, last = filled[np.searchsorted(filled, ends) - np.array([0, 1], np.intp)].T
    # Where one bin is both edges, it takes the outliers of both sides at once.
    below, above = below + above * (first == last), above * (first != last)
    for edge, outliers in ((first, below), (last, above)):
        level = (borders <= edge[:, None]).sum(axis=1) - 1
        p, edge_q = smooth[edge], q[np.arange(len(q)), level]
        score += xlogy(p + outliers, (p + outliers) / edge_q) - xlogy(p, p / edge_q)

    # Each bin that merging removes adds half a nat of noise (the Miller-Madow correction).
    noise = np.maximum(occupied - 1, 0).sum(axis=1) / 2
    total = counts.sum()
    result: NDArray[np.float64] = (score - noise) / total + np.log(inside / total)
    return result


def _level_borders(bins: range, thresholds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each threshold, the positions in the counts where levels begin and end."""
    starts = np.maximum(min(bins.start, 0), 1 - thresholds)[:, None]
    stops = np.minimum(max(bins.stop, 1), thresholds)[:, None]
    borders = starts + (stops - starts) * np.arange(LEVELS + 1) // LEVELS
    positions: NDArray[np.int64] = np.clip(borders - bins.start, 0, len(bins))
    return positions
