"""The integer grid of one tensor: real = scale * (code - zero_point)."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Origin = Literal["observed", "propagated", "fixed", "imported", "given"]

# The product of two steps, which is a bias's step, must still be a normal float32.
SMALLEST_STEP = 1e-18


@dataclass(frozen=True, eq=False)
class QuantParams:
    """How a tensor maps to 8-bit codes, and where that mapping came from.

    `scale` is ONNX's step: a float32 scalar, or one entry for each channel along `axis`.
    A recurrent weight has one for each direction and gate row, so `axis` is the last it spans.

    Internal: `as_int8`, `as_uint8`, `is_symmetric`, `steps` and `to_dict`.
    """

    scale: Any
    zero_point: int = 0
    dtype: Literal["uint8", "int8"] = "uint8"
    axis: int | None = None
    origin: Origin = "given"

    def __post_init__(self) -> None:
        scale = np.array(self.scale, np.float32)
        if not (scale.size and np.isfinite(scale).all() and (scale > 0).all()):
            raise ValueError("a scale must be finite and above 0")
        if self.dtype not in ("uint8", "int8"):
            raise ValueError(f"dtype must be 'uint8' or 'int8', not {self.dtype!r}")
        limits = np.iinfo(self.dtype)
        if self.zero_point not in range(limits.min, limits.max + 1):
            raise ValueError(f"the zero point {self.zero_point!r} is no {self.dtype} value")
        scale.flags.writeable = False
        object.__setattr__(self, "scale", scale[()])
        object.__setattr__(self, "zero_point", int(self.zero_point))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantParams) and self.to_dict() == other.to_dict()

    @property
    def signed(self) -> bool:
        """Whether the grid reaches below zero."""
        return self.zero_point > int(np.iinfo(self.dtype).min)

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and highest real value that the grid holds."""
        limits, step = np.iinfo(self.dtype), float(np.max(self.scale))
        return step * (limits.min - self.zero_point), step * (limits.max - self.zero_point)

    def as_uint8(self) -> "QuantParams":
        """The same grid with unsigned codes."""
        if self.dtype == "uint8":
            return self
        return replace(self, zero_point=self.zero_point + 128, dtype="uint8")

    def as_int8(self) -> "QuantParams":
        """The same grid with signed codes."""
        if self.dtype == "int8":
            return self
        return replace(self, zero_point=self.zero_point - 128, dtype="int8")

    @property
    def is_symmetric(self) -> bool:
        return self.as_int8().zero_point == 0

    def steps(self, rank: int) -> NDArray[np.float32]:
        """The scale, shaped to broadcast over a tensor of that rank."""
        scale = np.asarray(self.scale)
        return (
            scale
            if self.axis is None
            else scale.reshape(scale.shape + (1,) * (rank - 1 - self.axis))
        )

    def quantize(self, values: NDArray[Any]) -> NDArray[Any]:
        limits = np.iinfo(self.dtype)
        codes = np.asarray(values / self.steps(values.ndim))
        np.rint(codes, out=codes)  # in place, since a weight may be huge
        codes += self.zero_point
        return np.asarray(np.clip(codes, limits.min, limits.max, out=codes).astype(self.dtype))

    def dequantize(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        return (codes.astype(np.float32) - np.float32(self.zero_point)) * self.steps(codes.ndim)

    def to_dict(self) -> dict[str, Any]:
        return {
            "scale": self.scale.tolist(),
            "zero_point": self.zero_point,
            "dtype": self.dtype,
            "axis": self.axis,
            "origin": self.origin,
        }


def activation_params(low: float, high: float, origin: Origin = "observed") -> QuantParams:
    """All 256 unsigned codes spread over a range, which is widened to hold an exact zero."""
    low, high = min(low, 0.0), max(high, 0.0)
    # A tensor that was always zero still needs a grid.
    step = max((high - low) / 255, SMALLEST_STEP) if high > low else 1 / 255
    return QuantParams(step, min(round(-low / step), 255), "uint8", None, origin)
