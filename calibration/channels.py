"""Keeps each channel's extremes, from which the range of a rescaled tensor follows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXTREMES = (np.minimum, np.maximum)


@dataclass(frozen=True, eq=False)
class ChannelRanges:
    """Channel ranges hold the extremes of each channel of a tensor.

    `ends` is [(lowest, highest), channel] of the finite values, and reaches to zero. It has no
    channels if their number changed between batches.
    """

    axis: int
    ends: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any], axis: int) -> "ChannelRanges":
        if not -values.ndim <= axis < values.ndim:
            return cls(axis, np.zeros((2, 0), np.float32))
        ends = np.stack([_reduce(each, values, axis % values.ndim) for each in _EXTREMES])
        if not np.isfinite(ends).all():
            return cls.of(np.where(np.isfinite(values), values, 0), axis)
        return cls(axis, ends.astype(np.float32))

    def merge(self, other: "ChannelRanges") -> "ChannelRanges":
        if (self.axis, self.ends.shape) != (other.axis, other.ends.shape):
            return ChannelRanges(self.axis, self.ends[:, :0])
        both = np.stack([self.ends, other.ends])
        return ChannelRanges(self.axis, np.stack([both[:, 0].min(0), both[:, 1].max(0)]))


def _reduce(extreme: np.ufunc, values: NDArray[Any], axis: int) -> NDArray[Any]:
    run, flat = math.prod(values.shape[axis + 1 :]), values.ravel()
    if run > 1:  # on short runs, this is several times faster than reducing over their axes
        flat = extreme.reduceat(flat, np.arange(0, flat.size, run))
    return np.asarray(extreme.reduce(flat.reshape(-1, values.shape[axis]), initial=0))
