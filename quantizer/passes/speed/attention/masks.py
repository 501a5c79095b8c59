"""Turns an attention's masks into the kernel's bias. Layers with the same masks share these ops."""

import numpy as np
import onnx_ir as ir

from ....graph.schemas import AXES_AS_INPUT
from ....graph.symbols import Size
from ..site import Site
from .matching import Mask
from .sizes import computed

_HIDDEN = np.float32(-9e3)  # a bias this far below a row's highest leaves a weight of exactly 0
_ZERO = np.float32(0)


def bias_of(site: Site, masks: list[Mask]) -> ir.Value:
    """Return what the masks, in their order, make of scores that are 0. It has four axes."""
    total: ir.Value | None = None
    for mask in masks:
        if mask.fill is None:
            total = site.op("Add", total, mask.value) if total else mask.value
        else:
            sides = (np.float32(mask.fill), total or _ZERO)
            total = site.op("Where", mask.value, *(sides if mask.hides else sides[::-1]))
    assert total is not None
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


def for_each_query(site: Site, bias: ir.Value, queries: Size, keys: Size, groups: int) -> ir.Value:
    """Expand the bias to these queries and keys, and repeat each row for `groups` heads."""
    if groups == 1:
        return site.op("Expand", bias, computed(site, [queries, keys]))
    wide = site.op(
        "Expand", site.op("Unsqueeze", bias, [3]), computed(site, [queries, groups, keys])
    )
    rows = computed(site, [0, 0, site.product(queries, groups)])
    return site.op("Reshape", wide, site.op("Concat", rows, site.size_of(wide, 4), axis=0))


def _reduced(site: Site, op_type: str, x: ir.Value, axes: list[int]) -> ir.Value:
    if site.context.model.opset_imports[""] >= AXES_AS_INPUT:
        return site.op(op_type, x, axes)
    return site.op(op_type, x, axes=axes)
