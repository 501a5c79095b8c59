"""Follows the short integer vectors that a graph computes from shapes, entry by entry."""

from collections.abc import Sequence

import onnx_ir as ir

from .symbols import Size, product, quotient, total

Entries = tuple[Size | None, ...]  # of a scalar or a vector; None for one that is not known

_KEEPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE = ("Add", "Div", "Equal", "Mul", "Sub", "Where")


def computed_entries(node: ir.Node, inputs: Sequence[Entries | None], count: int) -> Entries | None:
    """Return the `count` entries of the node's output, from those of its inputs."""
    first = inputs[0] if inputs else None
    known = [each for each in inputs if each is not None]
    if node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        return (fill.numpy().item(),) * count if fill and fill.dtype == ir.DataType.INT64 else None
    if node.op_type == "Cast":
        is_wide = node.attributes.get_int("to") in (ir.DataType.INT64, ir.DataType.INT32)
        return first if is_wide else None
    if node.op_type in _KEEPING:
        return first
    if first is None or len(known) < len(inputs):
        return None
    if node.op_type == "Concat":
        return tuple(entry for each in known for entry in each)
    if node.op_type == "Gather":
        places = range(-len(first), len(first))
        return tuple(first[i] if isinstance(i, int) and i in places else None for i in known[1])
    if node.op_type == "Slice":
        (start,), (end,) = known[1:3]
        if isinstance(start, int) and isinstance(end, int) and known[4:] in ([], [(1,)]):
            return first[start:end]
    if node.op_type in _ELEMENTWISE:
        columns = (each * count if len(each) == 1 else each for each in known)
        return tuple(_entry(node.op_type, *row) for row in zip(*columns, strict=False))
    return None


def _entry(op_type: str, a: Size | None, b: Size | None, c: Size | None = None) -> Size | None:
    if op_type == "Where":
        return {1: b, 0: c}.get(a) if isinstance(a, int) else None
    if a is None or b is None:
        return None
    numbers = [each for each in (a, b) if isinstance(each, int)]
    is_fixed, has_negative = len(numbers) == 2, min(numbers, default=0) < 0
    if op_type == "Equal":
        return int(a == b) if a == b or is_fixed or has_negative else None
    if op_type == "Sub":
        return numbers[0] - numbers[1] if is_fixed else None
    if has_negative and not is_fixed:  # a name never stands for a negative number
        return None
    if op_type == "Div":
        return quotient(a, b)
    return total(a, b) if op_type == "Add" else product(a, b)
