"""Squeeze(Unsqueeze(...(x)))  ->  Reshape(x), where the shapes are fixed.

Exporters leave such chains around recurrent ops, and in a small model each call counts.
"""

import onnx_ir as ir

from ..graph.basics import is_op, name_of, sole_consumer
from ..graph.edits import take_over
from .builder import Builder


def merge_reshapes(b: Builder) -> None:
    graph = b.model.graph
    for last in list(graph):
        reader = sole_consumer(last.outputs[0]) if _only_reshapes(last) else last
        if reader is not None and (reader is last or _only_reshapes(reader)):
            continue
        first = last
        while (before := _earlier_in_chain(first)) is not None:
            first = before
        if first is not last:
            b.scope = name_of(last)
            merged = b.op("Reshape", first.inputs[0], b.ints(*_fixed_shape(last.outputs[0])))
            graph.insert_before(last, b.take())
            take_over(merged, last.outputs[0])


def _earlier_in_chain(node: ir.Node) -> ir.Node | None:
    value = node.inputs[0]
    before = value.producer() if value is not None and sole_consumer(value) is node else None
    return before if before is not None and _only_reshapes(before) else None


def _fixed_shape(value: ir.Value) -> list[int]:
    """Empty unless every dimension is a known, positive number."""
    dims = [dim for dim in value.shape or () if isinstance(dim, int) and dim > 0]
    return dims if len(dims) == len(value.shape or ()) else []


def _only_reshapes(node: ir.Node) -> bool:
    if not is_op(node, "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
        return False
    shape = _fixed_shape(node.outputs[0])
    if node.op_type != "Transpose":
        return bool(shape)
    order = node.attributes.get_ints("perm", range(len(shape))[::-1])
    moved = [axis for axis, size in zip(order, shape, strict=False) if size > 1]
    return bool(shape) and moved == sorted(moved)
