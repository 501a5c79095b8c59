"""Folds a Pad of zeros, which has no integer kernel, into the pads of the Conv after it."""

import numpy as np

from ...graph.basics import is_computed
from ...graph.op_ids import inherit_ids
from .site import Edit, Site, plain_conv_weight, require, required, set_pads
from .speed_pass import SpeedPass


def _fold(conv: Site) -> Edit:
    weight, pad = required(plain_conv_weight(conv)), required(conv.producer(0, "Pad"))
    amounts = required(pad.constant_input(1))
    fill, axes = pad.constant_input(2), pad.constant_input(3)
    require(not is_computed(pad.node, 2) and not is_computed(pad.node, 3))
    require(pad.node.attributes.get_string("mode", "constant") == "constant" and not np.any(fill))
    require((amounts >= 0).all())
    widths = np.zeros((2, weight.ndim), np.int64)  # [(before, after), axis]
    widths[:, slice(None) if axes is None else axes] = amounts.reshape(2, -1)
    require(not widths[:, :2].any())

    def make() -> None:
        set_pads(conv, np.add(widths[:, 2:].ravel(), conv.ints("pads") or 0).tolist())
        conv.node.replace_input_with(0, pad.input(0))
        inherit_ids(conv.node, pad.node)

    return Edit([pad.node, conv.node], make)


FOLD_PADS = SpeedPass("fold_pads", "Pads folded into Convs", {"Conv": [_fold]}, always_pays=True)
