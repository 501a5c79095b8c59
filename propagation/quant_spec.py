"""Defines the kind of quantization that a target's kernels take for a tensor."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from .params import SMALLEST_SCALE, IntegerType, Origin, QuantParams


@dataclass(frozen=True)
class QuantSpec:
    """A quantization scheme: the integer type, its symmetry, and how many scales a tensor has.

    A symmetric scheme has its zero point in the middle of the type, which is 0 if it is signed.
    `axis` is "channel" for one scale for each output channel, and None for one for the tensor.
    """

    bits: Literal[8, 16]
    signed: bool
    symmetric: bool
    axis: Literal["channel"] | None = None

    @property
    def dtype(self) -> IntegerType:
        return cast(IntegerType, f"{'int' if self.signed else 'uint'}{self.bits}")

    @property
    def reach(self) -> int:
        """How far a symmetric scheme's values lie from the zero point: 127 for 8 bits."""
        return (1 << self.bits - 1) - 1

    @property
    def middle(self) -> int:
        """The zero point of a symmetric scheme."""
        return 0 if self.signed else self.reach + 1

    def for_range(self, low: float, high: float, origin: Origin = "observed") -> QuantParams:
        """Return the finest parameters that hold a range, widened to hold an exact zero."""
        low, high = min(low, 0.0), max(high, 0.0)
        width = max(-low, high) if self.symmetric else high - low
        levels = self.reach if self.symmetric else 2**self.bits - 1
        # A tensor that was always zero still needs a scale.
        scale = max(width / levels, SMALLEST_SCALE) if width > 0 else 1 / levels
        offset = np.iinfo(self.dtype).min + min(round(-low / scale), levels)
        zero_point = self.middle if self.symmetric else offset
        return QuantParams(scale, zero_point, self.dtype, None, origin)

    def allows(self, params: QuantParams) -> bool:
        """Return whether this scheme can stand for exactly the real values of `params`."""
        return params.bits == self.bits and (params.is_symmetric or not self.symmetric)

    def convert(self, params: QuantParams) -> QuantParams:
        """Return an activation's parameters in this scheme: the same, or else over their range."""
        if self.allows(params):
            return params.with_sign(self.signed)
        return self.for_range(*params.range, params.origin)
