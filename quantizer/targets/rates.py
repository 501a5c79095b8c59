"""Defines a target's table of kernel rates, from which any form's or graph's time follows."""

from dataclasses import dataclass
from typing import Literal

Kernel = Literal["float_product", "integer_product", "blockwise_product", "pair_product"]


@dataclass(frozen=True)
class Rates:
    """Each rate is the nanoseconds that a kernel takes for one unit of its work.

    `python -m benchmarks.rates` measures them.
    """

    node: float  # to call one node
    value: float  # for an elementwise op, on one value
    weight_byte: float  # to read a weight from memory
    unfolding: float  # for one value that a float Conv or a Resize copies by itself
    border: float  # for one value between a float and an integer Conv
    # For one multiplication:
    float_product: float
    integer_product: float
    blockwise_product: float
    pair_product: float  # of two activations, on integers
    float_conv: float
    integer_conv: float
    float_depthwise: float
    integer_depthwise: float
    unaligned: float  # a factor, for an integer Conv whose channels do not fill the kernel


# One core of an x86 server with VNNI.
X86_VNNI = Rates(
    node=600,
    value=0.2,
    weight_byte=0.048,
    unfolding=0.4,
    border=1.5,
    float_product=0.022,
    integer_product=0.006,
    blockwise_product=0.014,
    pair_product=0.009,
    float_conv=0.022,
    integer_conv=0.006,
    float_depthwise=0.088,
    integer_depthwise=0.048,
    unaligned=2.0,
)
