"""Reads from the graph where a Concat joins an output's parts, and if it holds scores."""

from dataclasses import dataclass, field
from itertools import accumulate

import onnx_ir as ir

from ..graph.basics import is_constant, is_op, subgraphs_of, upstream
from ..ops.op import Family
from ..ops.op_table import LAYERS

Borders = dict[int, frozenset[int]]  # by axis, counted from the end: where another part starts

_ELEMENTWISE = (
    *("Abs", "Add", "Cast", "Clip", "Div", "Exp", "Identity", "LeakyRelu", "Log", "Mul", "Neg"),
    *("Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh"),
)
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_SQUASHING = ("HardSigmoid", "Sigmoid", "Softmax")
_DEEPEST = 12


@dataclass(frozen=True)
class Structure:
    """Holds what the graph tells about one output.

    With `may_be_probabilities`, values from 0 to 1 matter by their size on that scale.
    An output that `is_normalized` is an embedding, however much one of its values stands out.
    """

    borders: Borders = field(default_factory=dict)
    may_be_probabilities: bool = False
    is_normalized: bool = False


def structure_of(value: ir.Value) -> Structure:
    layers = [layer.row.op_type for layer in LAYERS if layer.family is not Family.LOOKUP]
    last = upstream(_in_branches(value), stop=layers)
    squashed = any(is_op(node, *_SQUASHING) for node in last)
    normalized = any(node.op_type.endswith(("Normalization", "ReduceL2", "Sqrt")) for node in last)
    return Structure(_borders(value, _DEEPEST), squashed, normalized)


def _in_branches(value: ir.Value) -> list[ir.Value]:
    """Return what each branch gives for the output of an If, or else the value itself."""
    node = value.producer()
    if node is None or not is_op(node, "If"):
        return [value]
    results = (branch.outputs[node.outputs.index(value)] for branch in subgraphs_of(node))
    return [each for result in results for each in _in_branches(result)]


def _borders(value: ir.Value | None, depth: int) -> Borders:
    node = None if value is None else value.producer()
    if value is None or node is None or node.domain or not depth:
        return {}
    data = [each for each in node.inputs if each is not None and not is_constant(each)]
    if node.op_type == "Concat":
        return _of_concat(node, depth)
    if len(data) != 1 or not is_op(node, "Transpose", *_ELEMENTWISE, *_RESHAPES):
        return {}
    inner = _borders(data[0], depth - 1)
    if node.op_type in _ELEMENTWISE:
        return inner
    if value.shape is None or data[0].shape is None:
        return {}
    before, after = list(data[0].shape), list(value.shape)
    if node.op_type == "Transpose":
        order = list(node.attributes.get_ints("perm", range(len(before))[::-1]))
        return {order.index(axis % len(order)) - len(order): at for axis, at in inner.items()}
    # A reshape leaves an axis whole if it is the only one of its size, before and after.
    return {
        after.index(before[axis]) - len(after): at
        for axis, at in inner.items()
        if before.count(before[axis]) == after.count(before[axis]) == 1
    }


def _of_concat(node: ir.Node, depth: int) -> Borders:
    axis = node.attributes.get_int("axis", 0)
    shapes = [value.shape for value in node.inputs if value is not None]
    rank = next((len(shape) for shape in shapes if shape is not None), 0)
    if axis >= 0 and not rank:
        return {}
    axis = axis if axis < 0 else axis - rank
    sizes = [size for shape in shapes if shape and isinstance(size := shape[axis], int)]
    inner = [_borders(value, depth - 1) for value in node.inputs]
    borders = {other: at for each in inner for other, at in each.items() if other != axis}
    if len(sizes) == len(inner):
        starts = list(accumulate(sizes[:-1], initial=0))
        nested = (starts[i] + at for i, each in enumerate(inner) for at in each.get(axis, ()))
        borders[axis] = frozenset({*starts[1:], *nested})
    return borders
