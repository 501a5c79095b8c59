"""Turns a ConvTranspose into a Conv with more channels, which are then interleaved.

Each phase of the stride is a plain Conv, and only that has an integer kernel.
"""

import numpy as np
import onnx_ir as ir

from ...graph.basics import Array, is_computed
from .site import END, Edit, Site, require, required
from .speed_pass import SpeedPass

_MOST_ZEROS = 4 / 3  # by how much whole blocks may grow the kernel


def _as_conv(site: Site) -> Edit:
    node, weight, bias = site.node, required(site.weight()), site.constant_input(2)
    require(weight.ndim in (3, 4) and not is_computed(node, 2))
    require(node.attributes.get_int("group", 1) == 1 and set(site.ints("dilations", [1])) == {1})
    require("SAME" not in node.attributes.get_string("auto_pad", ""))
    rank, kernel = weight.ndim - 2, np.array(weight.shape[2:])
    strides, pads = site.ints("strides", [1] * rank), site.ints("pads", [0] * 2 * rank)
    require(len(set(strides)) == 1 and "output_shape" not in node.attributes)
    stride = strides[0]
    taps = -(-kernel // stride)
    spare = taps * stride - kernel - site.ints("output_padding", [0] * rank)
    crops = np.array([pads[:rank], pads[rank:] + spare])
    require((crops >= 0).all() and np.prod(taps * stride) <= _MOST_ZEROS * np.prod(kernel))
    blocks = np.minimum(crops // stride, taps - 1)  # that need not be computed at all

    def make() -> None:
        inputs = [_phases(weight, taps, stride)]
        inputs += [] if bias is None else [np.tile(bias, stride**rank)]
        y = site.op("Conv", site.input(0), *inputs, pads=(taps - 1 - blocks).ravel().tolist())
        site.replace_by(_interleaved(site, y, weight.shape[1], stride, crops - blocks * stride))

    return Edit([node], make)


def _phases(weight: Array, taps: Array, stride: int) -> Array:
    """Rearrange a weight of [input, output, *kernel] into [(*phase, output), input, *taps]."""
    rank = len(taps)
    zeros = [(0, size) for size in (0, 0, *(taps * stride - weight.shape[2:]))]
    in_blocks = [size for count in taps for size in (count, stride)]
    split = np.pad(weight, zeros).reshape(*weight.shape[:2], *in_blocks)
    tap_axes = range(2, 2 + 2 * rank, 2)
    turned = np.flip(split, tuple(tap_axes)).transpose(*(a + 1 for a in tap_axes), 1, 0, *tap_axes)
    return np.ascontiguousarray(turned).reshape(-1, len(weight), *taps)


def _interleaved(site: Site, y: ir.Value, channels: int, stride: int, crops: Array) -> ir.Value:
    def cropped(x: ir.Value, axes: list[int]) -> ir.Value:
        ends = [-int(size) or END for size in crops[1]]
        return site.op("Slice", x, crops[0].tolist(), ends, axes) if crops.any() else x

    if crops.shape[1] == 2:
        return cropped(site.op("DepthToSpace", y, blocksize=stride), [2, 3])
    # An integer Conv keeps the channels last, where its phases are in order already.
    frames = site.regrouped(site.op("Transpose", y, perm=[0, 2, 1]), stride * channels, channels)
    return site.op("Transpose", cropped(frames, [1]), perm=[0, 2, 1])


TRANSPOSED_CONVS = SpeedPass(
    "transposed_convs", "ConvTransposes as plain Convs", {"ConvTranspose": [_as_conv]}, retypes=True
)
