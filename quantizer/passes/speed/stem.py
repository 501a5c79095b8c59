"""Runs a strided Conv of few input channels at stride 1, behind a SpaceToDepth.

The fast integer kernel takes input channels in fours, which a picture's three do not fill.
"""

import numpy as np
import onnx_ir as ir

from .site import Edit, Site, dense_conv_weight, require, required, set_pads
from .speed_pass import SpeedPass

_LANES, _MOST_CHANNELS, _LONGEST_STRIDE = 4, 7, 4


def _fold_stride(conv: Site) -> Edit:
    weight = required(dense_conv_weight(conv))
    require(weight.ndim == 4 and set(conv.ints("dilations", [1])) == {1})
    (stride, other), channels = conv.ints("strides", [1, 1]), weight.shape[1]
    require(channels <= _MOST_CHANNELS and stride == other <= _LONGEST_STRIDE)
    require(channels % _LANES != 0 and (channels * stride**2) % _LANES == 0)
    kernel, (before, after) = weight.shape[2:], np.reshape(conv.ints("pads", [0] * 4), (2, 2))
    sizes = (conv.input_dims() or ("n", "c", "h", "w"))[2:]
    extras = [_extra(*each, stride) for each in zip(sizes, before + after - kernel, strict=True)]
    # In blocks of the stride. The kernel grows by zeros to whole ones, on both sides.
    new_before = -(-before // stride)
    lead = new_before * stride - before
    new_kernel = -(-(lead + kernel) // stride)
    new_after = np.array(extras) + new_kernel - 1 - new_before
    require((new_after >= 0).all())

    def make() -> None:
        widths = zip(lead, new_kernel * stride - lead - kernel, strict=True)
        blocks = np.pad(weight, [(0, 0), (0, 0), *widths]).reshape(
            len(weight), channels, new_kernel[0], stride, new_kernel[1], stride
        )
        folded = blocks.transpose(0, 3, 5, 1, 2, 4).reshape(len(weight), -1, *new_kernel)
        x = _in_whole_blocks(conv, sizes, stride)
        conv.node.replace_input_with(0, conv.op("SpaceToDepth", x, blocksize=stride))
        conv.set_parameter(1, folded)
        conv.set_ints(strides=[1, 1], kernel_shape=new_kernel.tolist())
        set_pads(conv, [*new_before, *new_after])

    return Edit([conv.node], make)


def _extra(size: int | str, slack: int, stride: int) -> int:
    """Return by how many the outputs outnumber the input's blocks. It must hold for every size."""
    sizes = [size] if isinstance(size, int) else range(stride)
    found = {int((each + slack) // stride + 1 - -(-each // stride)) for each in sizes}
    require(len(found) == 1)
    return found.pop()


def _in_whole_blocks(conv: Site, sizes: tuple[int | str, ...], stride: int) -> ir.Value:
    x = conv.input(0)
    missing = [-size % stride for size in sizes if isinstance(size, int)]
    if len(missing) == len(sizes):
        return conv.op("Pad", x, [0] * 6 + missing) if any(missing) else x
    amounts = conv.op("Mod", conv.op("Neg", conv.op("Shape", x)), [1, 1, stride, stride])
    return conv.op("Pad", x, conv.op("Concat", [0] * 4, amounts, axis=0))


STEM = SpeedPass("stem", "A picture's first Conv on blocks of pixels", {"Conv": [_fold_stride]})
