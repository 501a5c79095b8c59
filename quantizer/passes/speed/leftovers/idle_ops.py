"""Drops ops that change nothing: a needless guard against NaN, a blank mask, a whole Slice."""

import numpy as np
import onnx_ir as ir

from ....graph.basics import Array, constant_of, is_op
from ..site import Edit, Site, require, required

_KEEPING = ("Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_WHOLE = np.iinfo(np.int32).max  # an end past any size


def _possible_values(value: ir.Value | None) -> Array | None:
    """Return all that a mask can hold, if it only picks among constants."""
    if (array := constant_of(value)) is not None:
        return array.ravel()
    node = None if value is None else value.producer()
    if node is not None and is_op(node, *_KEEPING):
        return _possible_values(node.inputs[0])
    if node is None or not is_op(node, "Where"):
        return None
    condition = constant_of(node.inputs[0])
    reached = (True, True) if condition is None else (condition.any(), not condition.all())
    sides = [_possible_values(v) for v, used in zip(node.inputs[1:], reached, strict=True) if used]
    known = [side for side in sides if side is not None]
    return np.concatenate(known) if known and len(known) == len(sides) else None


def _is_finite(site: Site, index: int) -> bool:
    """Return whether an input is finite as long as the model's activations are."""
    node, values = site.input(index).producer(), _possible_values(site.input(index))
    if values is not None or node is None:
        return values is not None and bool(np.isfinite(values).all())
    if is_op(node, "Add", "Mul"):
        masks = [_possible_values(value) for value in node.inputs]
        # Two of the lowest numbers would add up to an infinity.
        is_one = sum(mask is not None for mask in masks) == 1
        maker = site.at(node).input(masks[0] is not None).producer()
        is_plain = maker is not None and not is_op(maker, "Add")
        return is_one and is_plain and all(_is_finite(site.at(node), i) for i in (0, 1))
    return is_op(node, "MatMul")


def drop_nan_guard(where: Site) -> Edit:
    """Drop Where(IsNaN(p), 0, p) after the Softmax of scores that no infinity masks."""
    test = required(where.before(0, "IsNaN"))
    require(test.input(0) is where.input(2) and where.dims(where.input(1)) == ())
    require(_is_finite(required(test.producer(0, "Softmax")), 0))
    return Edit([test.node, where.node], lambda: where.bypass(where.input(2)))


def drop_blank_mask(add: Site) -> Edit | None:
    """Drop the addition of a mask that holds only zeros."""
    for index in (0, 1):
        values = _possible_values(add.input(1 - index))
        if values is not None and not values.any() and _fits_into(add, 1 - index, index):
            return Edit([add.node], lambda: add.bypass(add.input(index)))  # noqa: B023
    return None


def _fits_into(site: Site, small: int, large: int) -> bool:
    inner, outer = site.dims(site.input(small)), site.dims(site.input(large))
    if inner is None or outer is None or len(inner) > len(outer):
        return False
    pairs = zip(inner[::-1], outer[::-1], strict=False)
    return all(site.fits(a, b) for a, b in pairs)


def drop_idle_slice(site: Site) -> Edit:
    """Drop a Slice that takes all of its input."""
    starts, ends = required(site.constant_input(1)), required(site.constant_input(2))
    require(not starts.any() and (ends >= _WHOLE).all() and not site.output.is_graph_output())
    require(len(site.node.inputs) <= 4 or (required(site.constant_input(4)) == 1).all())
    return Edit([site.node], lambda: site.bypass(site.input(0)))
