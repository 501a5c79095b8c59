"""Turns a 1-D Conv into one MatMul over all of its frames, between two Transposes.

The runtime's own Conv makes a product for each sample, and has no form with run-time scales. It
cancels the Transposes between two such layers as it loads the model.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph.basics import Array, input_at
from .site import END, Edit, Site, dense_conv_weight, require, required
from .speed_pass import SpeedPass

_MOST_SLICES = 5  # taps that the releases sliced and joined, which is slower than one Gather
_SHORT, _LONG = 16, 2048  # positions
_MOST_INDICES = 1024  # in the file


class _Window(NamedTuple):
    """A window says how a kernel moves over the positions. `length` is None if it varies."""

    length: int | None
    channels: int
    offsets: Array
    stride: int
    before: int
    after: int


def _as_product(conv: Site) -> Edit:
    weight = required(dense_conv_weight(conv))
    require(weight.ndim == 3)
    dims, (dilation,) = conv.dims(conv.input(0)), conv.ints("dilations", [1])
    length = dims[2] if dims and isinstance(dims[2], int) else None
    offsets, (stride,) = np.arange(weight.shape[2]) * dilation, conv.ints("strides", [1])
    window = _Window(length, weight.shape[1], offsets, stride, *conv.ints("pads", [0, 0]))

    def make() -> None:
        x, own = _in_blocks(conv, conv.op("Transpose", conv.input(0), perm=[0, 2, 1]), window)
        frames, taps = _unfold(conv, x, own)
        by_tap = weight.transpose(2, 1, 0).reshape(len(own.offsets), -1, len(weight))
        y = conv.op("MatMul", frames, by_tap[taps].reshape(-1, len(weight)))
        if (bias := input_at(conv.node, 2)) is not None:
            y = conv.op("Add", y, bias)
        conv.replace_by(conv.op("Transpose", y, perm=[0, 2, 1]))

    return Edit([conv.node], make)


def _in_blocks(conv: Site, x: ir.Value, window: _Window) -> tuple[ir.Value, _Window]:
    """Regroup positions into blocks, which makes long strides, as on raw audio, faster to copy."""
    size = math.gcd(len(window.offsets), window.stride)
    if size == 1 or window.offsets[1] != 1:
        return x, window
    x, length = _padded(conv, x, window.before, window.after), None
    if window.length is None:
        full = conv.size_of(x, 1)
        x = conv.op("Slice", x, [0], conv.op("Sub", full, conv.op("Mod", full, size)), [1])
    else:
        length, rest = divmod(window.length + window.before + window.after, size)
        x = conv.op("Slice", x, [0], [length * size], [1]) if rest else x
    offsets, channels = np.arange(len(window.offsets) // size), size * window.channels
    blocks = conv.regrouped(x, window.channels, channels, length)
    return blocks, _Window(length, channels, offsets, window.stride // size, 0, 0)


def _unfold(conv: Site, x: ir.Value, window: _Window) -> tuple[ir.Value, Array]:
    """Return the frames, and which taps of the kernel they are for: some meet only padding."""
    length, channels, offsets, stride, before, after = window
    starts = np.arange(-before, (length or 0) + after - offsets[-1], stride)
    places = starts[:, None] + offsets
    taps = np.asarray(((places >= 0) & (places < (length or 0))).any(0))
    if length is None or not taps.any() or places.size > _MOST_INDICES:
        x = _frames_of_any_length(conv, _padded(conv, x, before, after), offsets, stride, channels)
        return x, np.ones(len(offsets), bool)
    places = places[:, taps]
    before, after = max(-places.min(), 0), max(places.max() + 1 - length, 0)
    x, places = _padded(conv, x, before, after), (places + before).ravel()
    if not np.array_equal(places, np.arange(before + length + after)):
        x = conv.op("Gather", x, places.astype(np.int32), axis=1)
    if taps.sum() > 1:
        x = conv.op("Reshape", x, [0, len(starts), taps.sum() * channels])
    return x, taps


def _padded(conv: Site, x: ir.Value, before: int, after: int) -> ir.Value:
    return conv.op("Pad", x, [0, before, 0, 0, after, 0]) if before or after else x


def _frames_of_any_length(
    conv: Site, x: ir.Value, offsets: Array, stride: int, channels: int
) -> ir.Value:
    reach = offsets[-1]
    if not reach and stride == 1:
        return x
    if len(offsets) <= (_MOST_SLICES if conv.is_released else 1):
        parts = [conv.op("Slice", x, [at], [at - reach or END], [1], [stride]) for at in offsets]
        return conv.op("Concat", *parts, axis=2) if reach else parts[0]
    last = conv.op("Sub", conv.op("Gather", conv.op("Shape", x), 1), reach)
    starts = conv.op("Unsqueeze", conv.op("Range", 0, last, stride), [1])
    frames = conv.op("Gather", x, conv.op("Add", starts, offsets.tolist()), axis=1)
    return conv.op("Reshape", frames, [0, 0, len(offsets) * channels])


def _kind_of_input(shape: Sequence[int]) -> tuple[bool, bool, bool]:
    """Sort Convs by what unfolding gains: that depends on the length, and is least on raw audio."""
    is_long = shape[-1] > _LONG
    return shape[-1] > _SHORT, is_long, is_long and shape[1] == 1


CONV1D_AS_MATMUL = SpeedPass(
    "conv1d_as_matmul",
    "1-D Convs as one MatMul over all frames",
    {"Conv": [_as_product]},
    retypes=True,
    helps_float=True,
    batch=_kind_of_input,
)
