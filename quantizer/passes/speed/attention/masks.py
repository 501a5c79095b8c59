"""Turns an attention's masks into the kernel's bias. Layers with the same masks share these ops."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ....graph.symbols import Size
from ..site import Site
from .matching import Mask
from .sizes import computed

_HIDDEN = np.float32(-9e3)  # a bias this far below a row's highest leaves a weight of exactly 0
_ZERO = np.float32(0)
_AXES_AS_INPUT = 18  # the opset from which a reduction's axes are an input


def bias_of(site: Site, masks: list[Mask]) -> ir.Value:
    """Add up the masks, as a tensor with four axes."""

    def addend(mask: Mask) -> ir.Value:
        if mask.fill is None:
            return mask.value
        sides = (np.float32(mask.fill), _ZERO)
        return site.op("Where", mask.value, *(sides if mask.hides else sides[::-1]))

    total = reduce(lambda a, b: site.op("Add", a, b), map(addend, masks))
    has_all_axes = any(len(site.dims(mask.value) or ()) == 4 for mask in masks)
    return total if has_all_axes else site.op("Expand", total, [1, 1, 1, 1])


def without_blind_rows(site: Site, bias: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return a bias that gives no NaN, and a factor [batch, query, 1] that is 0 where it did."""
    is_blind = site.op("IsInf", _reduced(site, "ReduceMax", bias, [3]))
    sees = site.op("Cast", site.op("Not", is_blind), to=ir.DataType.FLOAT)
    return site.op("Where", is_blind, _ZERO, bias), site.op("Squeeze", sees, [1])


def visible_keys(site: Site, bias: ir.Value) -> ir.Value:
    """Return the positions of the keys that any query of the batch can see."""
    lead = site.op("Sub", bias, _reduced(site, "ReduceMax", bias, [3]))
    seen = site.op("Cast", site.op("Not", site.op("Less", lead, _HIDDEN)), to=ir.DataType.FLOAT)
    by_key = site.op("Reshape", _reduced(site, "ReduceMax", seen, [0, 1, 2]), [-1])
    return site.op("Squeeze", site.op("NonZero", by_key), [0])


def is_blank(site: Site, bias: ir.Value) -> ir.Value:
    """Return whether the bias holds only zeros."""
    return site.op("Equal", _reduced(site, "ReduceMax", site.op("Abs", bias), [0, 1, 2, 3]), _ZERO)


def for_each_query(site: Site, bias: ir.Value, queries: Size, groups: int) -> ir.Value:
    """Give the bias a row for each query, repeated for the `groups` heads that share keys."""
    if groups == 1:
        return site.op("Expand", bias, computed(site, [queries, 1]))
    wide = site.op("Expand", site.op("Unsqueeze", bias, [3]), computed(site, [queries, groups, 1]))
    rows = computed(site, [0, 0, site.product(queries, groups)])
    return site.op("Reshape", wide, site.op("Concat", rows, site.size_of(bias, 3), axis=0))


def _reduced(site: Site, op_type: str, x: ir.Value, axes: list[int]) -> ir.Value:
    if site.context.model.opset_imports[""] >= _AXES_AS_INPUT:
        return site.op(op_type, x, axes)
    return site.op(op_type, x, axes=axes)
