"""The kind of quantization that a target's kernels take for a tensor."""

from dataclasses import dataclass
from typing import Literal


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
