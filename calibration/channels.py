"""Each channel's extremes, from which the range of a rescaled tensor follows without the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ChannelRanges:
    """`ends` is [(lowest, highest), channel] of the finite values, and reaches to zero.

    It has no channels if their number changed between batches.
    """

    axis: int
    ends: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any], axis: int) -> "ChannelRanges":
        if not -values.ndim <= axis < values.ndim:
            return cls(axis, np.zeros((2, 0), np.float32))
        others = tuple(each for each in range(values.ndim) if each != axis % values.ndim)
        ends = np.stack([values.min(others, initial=0), values.max(others, initial=0)])
        if not np.isfinite(ends).all():
            return cls.of(np.where(np.isfinite(values), values, 0), axis)
        return cls(axis, ends.astype(np.float32))

    def merge(self, other: "ChannelRanges") -> "ChannelRanges":
        if (self.axis, self.ends.shape) != (other.axis, other.ends.shape):
            return ChannelRanges(self.axis, self.ends[:, :0])
        both = np.stack([self.ends, other.ends])
        return ChannelRanges(self.axis, np.stack([both[:, 0].min(0), both[:, 1].max(0)]))
