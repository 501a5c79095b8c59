"""Conv(Pad(x, zeros))  ->  Conv(x), with wider pads. A Pad has no integer kernel."""

import numpy as np

from ...graph.basics import input_at, is_op
from ...graph.op_ids import inherit_ids
from .site import Edit, Site, plain_conv_weight, set_pads
from .speed_pass import SpeedPass


def _fold(conv: Site) -> Edit | None:
    weight = plain_conv_weight(conv)
    maker = None if weight is None else conv.input(0).producer()
    if weight is None or maker is None or not is_op(maker, "Pad"):
        return None
    pad = conv.at(maker)
    widths = _zero_widths(pad, weight.ndim)
    if widths is None or widths[:, :2].any():
        return None

    def make() -> None:
        set_pads(conv, np.add(widths[:, 2:].ravel(), conv.ints("pads") or 0).tolist())
        conv.node.replace_input_with(0, pad.input(0))
        inherit_ids(conv.node, maker)

    return Edit([maker, conv.node], make)


def _zero_widths(pad: Site, rank: int) -> np.ndarray | None:
    """[(before, after), axis], if the Pad only adds a fixed number of zeros."""
    amounts, fill, axes = (pad.constant_input(index) for index in (1, 2, 3))
    given = [input_at(pad.node, index) is not None for index in (2, 3)]
    if amounts is None or (amounts < 0).any() or given != [fill is not None, axes is not None]:
        return None
    if pad.node.attributes.get_string("mode", "constant") != "constant" or np.any(fill):
        return None
    widths = np.zeros((2, rank), np.int64)
    widths[:, slice(None) if axes is None else axes] = amounts.reshape(2, -1)
    return widths


FOLD_PADS = SpeedPass("fold_pads", "Pads folded into Convs", [_fold], always_pays=True)
