"""Folds a Pad of zeros, which has no integer kernel, into the pads of the Conv after it."""

import numpy as np

from ...graph.basics import is_computed
from ...graph.op_ids import inherit_ids
from .site import Edit, Site, plain_conv_weight, set_pads
from .speed_pass import SpeedPass


def _fold(conv: Site) -> Edit | None:
    weight, pad = plain_conv_weight(conv), conv.producer(0, "Pad")
    if weight is None or pad is None:
        return None
    widths = _zero_widths(pad, weight.ndim)
    if widths is None or widths[:, :2].any():
        return None

    def make() -> None:
        set_pads(conv, np.add(widths[:, 2:].ravel(), conv.ints("pads") or 0).tolist())
        conv.node.replace_input_with(0, pad.input(0))
        inherit_ids(conv.node, pad.node)

    return Edit([pad.node, conv.node], make)


def _zero_widths(pad: Site, rank: int) -> np.ndarray | None:
    """Return the widths as [(before, after), axis], if the Pad only adds fixed runs of zeros."""
    amounts, fill, axes = (pad.constant_input(index) for index in (1, 2, 3))
    if (
        amounts is None
        or (amounts < 0).any()
        or is_computed(pad.node, 2)
        or is_computed(pad.node, 3)
    ):
        return None
    if pad.node.attributes.get_string("mode", "constant") != "constant" or np.any(fill):
        return None
    widths = np.zeros((2, rank), np.int64)
    widths[:, slice(None) if axes is None else axes] = amounts.reshape(2, -1)
    return widths


FOLD_PADS = SpeedPass("fold_pads", "Pads folded into Convs", {"Conv": [_fold]}, always_pays=True)
