"""Describes convolutions as layers."""

import math

import numpy as np

from ...graph.basics import Array
from ..kernel_limits import unusable_bias
from ..op import Family, LayerSpec, Op
from ..op_spec import OpSpec, Role


def _read(op: Op) -> str:
    op.groups = int(op.view.attribute("group"))
    return unusable_bias(op)


def _patches(op: Op, x: Array, count: int, rng: np.random.Generator) -> Array:
    kernel, size = np.array(op.weight().shape[2:]), np.array(x.shape[2:])
    strides, dilations = (
        np.array(op.view.attribute(a) or [1] * len(size)) for a in ("strides", "dilations")
    )
    reach = dilations * (kernel - 1)
    pads = np.array(op.view.attribute("pads") or [0] * 2 * len(size)).reshape(2, -1)
    if op.view.attribute("auto_pad").startswith("SAME"):
        total = np.maximum((size - 1) // strides * strides + reach + 1 - size, 0)
        before = (total + (op.view.attribute("auto_pad") == "SAME_LOWER")) // 2
        pads = np.stack([before, total - before])
    grid = (len(x), *np.maximum((size + pads.sum(0) - reach - 1) // strides + 1, 1).tolist())
    picks = rng.choice(math.prod(grid), min(count, math.prod(grid)), replace=False)
    image, *corner = np.unravel_index(np.sort(picks), grid)
    taps = np.indices(kernel.tolist()).reshape(len(size), 1, -1)
    # [axis, patch, tap]
    at = (np.array(corner).T * strides - pads[0]).T[:, :, None] + taps * dilations[:, None, None]
    inside = np.clip(at, 0, size[:, None, None] - 1)
    values = np.moveaxis(x, 1, -1)[(image[:, None], *inside)]
    values[(at != inside).any(0)] = 0
    by_group = values.reshape(*values.shape[:2], op.groups, -1).swapaxes(1, 2)
    return np.asarray(by_group.reshape(len(values), op.groups, -1))


CONV = LayerSpec(
    OpSpec("Conv", Role.LAYER, ("X",), ("W",), "B", 0, "QLinearConv"),
    Family.CONV,
    _read,
    rows={"W": _patches},
)
CONV_TRANSPOSE = LayerSpec(
    OpSpec("ConvTranspose", Role.LAYER, ("X",), ("W",), "B", 1, "ConvTranspose"),
    Family.OTHER,
    lambda op: "onnxruntime has no integer ConvTranspose",
    uses=lambda op, inputs, outputs: inputs / len(op.weight()),
)
