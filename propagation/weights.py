"""Chooses symmetric scales for weights.

Without VNNI, x86 kernels add each two neighbouring uint8 x int8 products in 16 bits, which
saturates. Weights are *pair-safe* when every such pair of values sums to at most 128 in size:
then no input can saturate, and the scale grows far less than it would with 7-bit weights.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .params import SMALLEST_SCALE, QuantParams
from .quant_spec import QuantSpec

Array = NDArray[Any]

# What the kernels of the dynamic forms take. The static form asks the target.
INT8_WEIGHTS = QuantSpec(bits=8, signed=True, symmetric=True, axis="channel")
PAIR_LIMIT = 128
_BIAS_LIMIT = 2**30  # half of int32, which leaves the other half to the products


def _kernel_order(rank: int, axis: int) -> list[int]:
    """Return the axes in the order in which a kernel reads them.

    The channel axis first; of the others the first (a Conv's input channel) runs fastest.
    """
    others = [i for i in range(rank) if i != axis]
    return [axis, *others[1:], *others[:1]]


def to_rows(weight: Array, axis: int) -> Array:
    """Return one row for each channel, in the order in which an integer kernel sums it."""
    return weight.transpose(_kernel_order(weight.ndim, axis)).reshape(weight.shape[axis], -1)


def from_rows(rows: Array, shape: tuple[int, ...], axis: int) -> Array:
    order = _kernel_order(len(shape), axis)
    return rows.reshape([shape[i] for i in order]).transpose(np.argsort(order))


def _magnitude(rows: Array) -> Array:
    return np.asarray(np.maximum(rows.max(-1, initial=0), -rows.min(-1, initial=0)))


def _pair_sums(rows: Array) -> Array:
    return np.asarray(rows[..., 0:-1:2] + rows[..., 1::2])


def _largest_pair(rows: Array, channels: int) -> Array:
    """Return the largest sum of two neighbouring values in each row.

    With `channels`, the pairs also start afresh after each so many values, as oneDNN's do.
    """
    largest = _magnitude(_pair_sums(rows))
    if channels % 2 == 0:
        return largest
    by_position = _pair_sums(rows.reshape(len(rows), -1, channels))
    return np.asarray(np.maximum(largest, _magnitude(by_position).max(-1)))


def _thresholds(rows: Array, pair_safe: bool, channels: int = 0) -> Array:
    largest = _magnitude(rows)
    return np.maximum(largest, _largest_pair(rows, channels)) if pair_safe else largest


def pair_safe_rows(quantized: Array, channels: int = 0) -> Array:
    return np.asarray(_largest_pair(quantized.astype(np.int16), channels) <= PAIR_LIMIT)


def is_pair_safe(quantized: Array, channels: int = 0) -> bool:
    return bool(pair_safe_rows(quantized, channels).all())


def symmetric_params(
    thresholds: Array | float, axis: int | None, spec: QuantSpec = INT8_WEIGHTS
) -> QuantParams:
    """Return the parameters whose largest quantized values stand for `thresholds`."""
    scales = np.asarray(thresholds, np.float32) / np.float32(spec.reach)
    # An all-zero channel takes the finest scale beside it, so that its bias stays exact.
    spare = scales[scales > 0].min() if scales.any() else SMALLEST_SCALE
    scales = np.maximum(np.where(scales > 0, scales, spare), SMALLEST_SCALE)
    return QuantParams(scales, spec.middle, spec.dtype, axis, "observed")


def weight_params(
    weight: Array,
    axis: int,
    spec: QuantSpec = INT8_WEIGHTS,
    *,
    per_channel: bool = True,
    pair_safe: bool = False,
    channels: int = 0,
) -> QuantParams:
    """Return the scales for a weight whose output channels lie along `axis`.

    `channels` are a Conv's input channels, if it must be safe on oneDNN too.
    """
    thresholds = _thresholds(to_rows(weight, axis), pair_safe, channels)
    if per_channel and spec.axis:
        return symmetric_params(thresholds, axis, spec)
    return symmetric_params(thresholds.max(), None, spec)


def recurrent_params(*weights: Array, pair_safe: bool = False) -> QuantParams:
    """Return one scale for each direction and gate row, shared by all the matrices given."""
    return symmetric_params(np.max([_thresholds(w, pair_safe) for w in weights], axis=0), 1)


def make_room_for_bias(params: QuantParams, bias: Array, input_scale: float) -> QuantParams:
    """Widen the scales of channels whose bias, at scale input x weight, would overflow int32."""
    needed = np.abs(bias.astype(np.float64)) / (input_scale * _BIAS_LIMIT)
    needed = needed.max() if params.axis is None else needed
    if (needed <= params.scale).all():
        return params
    return replace(params, scale=np.maximum(params.scale, needed))
