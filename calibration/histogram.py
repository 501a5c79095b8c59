"""A bounded, streaming histogram that does not depend on how its data was split or ordered."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .channels import ChannelRanges
from .peaks import ENOUGH, Peaks, safety_margin

_INDEX_BITS = 12  # The largest magnitude falls in a bin from 2,048 to 4,095.
_CHUNK = 1 << 16  # Elements binned at once: the temporaries stay in the cache.
_HEADER = 5  # Entries of `to_array` before the counts.
_LARGEST_EXACT_COUNT = 2**53


@dataclass(eq=False, slots=True)
class Histogram:
    """Counts of values in linear bins of width `2 ** exponent`.

    A value falls in bin `trunc(value / width)`, so bin 0 reaches to both sides of zero. The width
    follows from the largest magnitude alone, and bins nest when it doubles: merging is exact.

    Attributes:
        minimum: The smallest finite value; `inf` while there is none.
        maximum: The largest finite value; `-inf` while there is none.
        counts: Finite, non-zero values in each bin, from the minimum's bin to the maximum's. It
            has the narrowest unsigned type that fits, which keeps thousands of histograms small.
        zeros: How many values were exactly zero.
        non_finite: How many values were NaN or infinite.
        channels: The extremes of each channel, if all values were added with an axis.
        batch_peaks: The largest magnitudes of the arrays that were added. Only this depends on
            how the data was split.
        sample_peaks: Those of their slices along the first axis.
        doubt: Why later data may lie far outside the range, if there is a known reason.
    """

    minimum: float = math.inf
    maximum: float = -math.inf
    counts: NDArray[Any] = field(default_factory=lambda: np.zeros(0, np.uint8), repr=False)
    zeros: int = 0
    non_finite: int = 0
    channels: ChannelRanges | None = field(default=None, repr=False)
    batch_peaks: Peaks = field(default=Peaks(), repr=False)
    sample_peaks: Peaks = field(default=Peaks(), repr=False)
    doubt: str = ""

    @property
    def margin(self) -> float:
        """The factor that makes up for few or uneven batches, when a range is chosen."""
        return safety_margin(self.batch_peaks, self.sample_peaks)

    @property
    def count(self) -> int:
        """How many values were finite, zeros included."""
        return int(self.counts.sum()) + self.zeros

    @property
    def exponent(self) -> int:
        """The base-2 logarithm of the bin width."""
        return math.frexp(max(-self.minimum, self.maximum, 0.0))[1] - _INDEX_BITS

    @property
    def bins(self) -> range:
        """The bin index of each entry of `counts`."""
        if self.minimum > self.maximum:
            return range(0)
        shift = -self.exponent
        return range(int(math.ldexp(self.minimum, shift)), int(math.ldexp(self.maximum, shift)) + 1)

    def add(self, values: ArrayLike, axis: int | None = None) -> None:
        """Count every element of `values`, whose channels lie along `axis`."""
        values = np.asarray(values)
        if not values.size:
            return
        own = None if axis is None else ChannelRanges.of(values, axis)
        self.channels = self._channels_with(own)
        exact = np.float32 if np.can_cast(values.dtype, np.float32) else float
        slices = np.atleast_2d(values).astype(exact, copy=False)
        # Past so many slices, only their number counts.
        rows = slices.reshape(len(slices) if len(slices) < ENOUGH else 1, -1)
        ends = np.stack([rows.min(1), rows.max(1)])
        self._add_peaks(np.abs(ends).max(0).astype(float), len(slices))
        with np.errstate(under="ignore", invalid="ignore"):
            self._add_floats(rows.ravel(), float(ends.min()), float(ends.max()))

    def merge(self, other: Histogram) -> Histogram:
        """Return a new histogram of the values of both."""
        merged = replace(
            self,
            zeros=self.zeros + other.zeros,
            non_finite=self.non_finite + other.non_finite,
            batch_peaks=self.batch_peaks.merge(other.batch_peaks),
            sample_peaks=self.sample_peaks.merge(other.sample_peaks),
            doubt=max(self.doubt, other.doubt),
        )
        if not other._is_empty():
            merged.channels = self._channels_with(other.channels)
        counts = merged._widen(other.minimum, other.maximum)
        other._add_counts_to(counts, merged)
        merged.counts = _narrowed(counts)
        return merged

    def to_array(self) -> NDArray[np.float64]:
        """Return the range and the counts as one flat array."""
        header = [self.minimum, self.maximum, self.exponent, self.zeros, self.non_finite]
        return np.concatenate([header, self.counts], dtype=np.float64)

    @classmethod
    def from_array(cls, array: ArrayLike) -> Histogram:
        """Read what `to_array` wrote; raise `ValueError` for anything else."""
        flat = np.asarray(array)
        _require(flat.ndim == 1 and flat.size >= _HEADER, "it is not a flat array with a header")
        _require(flat.dtype.kind in "fiu", "it is not numeric")
        flat = flat.astype(np.float64)
        low, high, exponent, zeros, non_finite = flat[:_HEADER].tolist()
        is_empty = (low, high) == (math.inf, -math.inf)
        _require(is_empty or -math.inf < low <= high < math.inf, "its range is not an interval")
        tallies = flat[_HEADER - 2 :]
        whole = (tallies >= 0) & (tallies <= _LARGEST_EXACT_COUNT) & (tallies == np.floor(tallies))
        _require(whole.all(), "a count is not a whole, non-negative number")
        counts = flat[_HEADER:]
        _require(counts.sum() <= _LARGEST_EXACT_COUNT, "its counts are too large")
        result = cls(low, high, _narrowed(counts), int(zeros), int(non_finite))
        _require(exponent == result.exponent, "its bin width does not fit its range")
        _require(counts.size == len(result.bins), "its number of bins does not fit its range")
        _require(not zeros or low <= 0 <= high, "it counts zeros outside its range")
        if not is_empty:
            ends_counted = (counts[0] if low else zeros) and (counts[-1] if high else zeros)
            _require(ends_counted, "its minimum or maximum is not counted")
            _require(low or high or not counts.any(), "it counts values outside its range")
        return result

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Histogram):
            return NotImplemented
        return np.array_equal(self.to_array(), other.to_array())

    def _is_empty(self) -> bool:
        return self.minimum > self.maximum and not self.non_finite

    def _channels_with(self, other: ChannelRanges | None) -> ChannelRanges | None:
        return other if self._is_empty() else self.channels and other and self.channels.merge(other)

    def _add_peaks(self, magnitudes: NDArray[Any], slices: int) -> None:
        own = Peaks.of(magnitudes)
        self.batch_peaks = self.batch_peaks.merge(Peaks.of(own.largest[:1]))
        filled = own.count * slices // len(magnitudes)
        self.sample_peaks = self.sample_peaks.merge(replace(own, count=filled))

    def _add_floats(self, flat: NDArray[Any], low: float, high: float) -> None:
        if not (math.isfinite(low) and math.isfinite(high)):
            finite = flat[np.isfinite(flat)]
            self.non_finite += flat.size - finite.size
            if finite.size:
                self._add_floats(finite, float(finite.min()), float(finite.max()))
            return
        counts = self._widen(low, high)
        first, exponent = self.bins.start, self.exponent
        zeros = 0
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            zeros += int(np.count_nonzero(chunk == 0))
            indices = _in_bin_widths(chunk, exponent).astype(np.int32)
            if first:
                indices -= first
            counts += np.bincount(indices, minlength=counts.size)
        if zeros:
            counts[-first] -= zeros
        self.zeros += zeros
        self.counts = _narrowed(counts)

    def _widen(self, low: float, high: float) -> NDArray[np.int64]:
        """Extend the range to cover [low, high], and return the counts in the new bins."""
        before = replace(self)
        # Adding 0.0 turns -0.0 into 0.0, so that the order of the data leaves no trace.
        self.minimum = min(self.minimum, low) + 0.0
        self.maximum = max(self.maximum, high) + 0.0
        counts = np.zeros(len(self.bins), np.int64)
        before._add_counts_to(counts, self)
        return counts

    def _add_counts_to(self, counts: NDArray[np.int64], wider: Histogram) -> None:
        """Add this histogram's counts to `counts`, which has the bins of `wider`."""
        if not self.counts.any():
            return
        own, bins = self.counts.astype(np.int64), self.bins
        doublings = min(wider.exponent - self.exponent, _INDEX_BITS)
        if doublings:
            indices = np.arange(bins.start, bins.stop)
            coarse = np.sign(indices) * (np.abs(indices) >> doublings)
            np.add.at(counts, coarse - wider.bins.start, own)
        else:
            offset = bins.start - wider.bins.start
            counts[offset : offset + own.size] += own


def _in_bin_widths(values: NDArray[Any], exponent: int) -> NDArray[Any]:
    # Multiplying is faster than ldexp, and as exact while the factor is a normal float32.
    if abs(exponent) < np.finfo(np.float32).maxexp - 1:
        return np.asarray(values * 2.0**-exponent)
    return np.asarray(np.ldexp(values, -exponent))


def _narrowed(counts: NDArray[Any]) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"Malformed histogram: {fault}.")
