"""Finds what the graph alone tells about the size of its tensors."""

from collections.abc import Container, Mapping

import onnx_ir as ir

from ..graph.basics import all_nodes, is_constant, is_op, name_of, reads_of, upstream

_SQUASHING = (
    *("Cos", "DequantizeLinear", "Erf", "GRU", "HardSigmoid", "LSTM", "RNN", "Sigmoid", "Sign"),
    *("Sin", "Softmax", "Softsign", "Tanh"),
)
_NORMS = ("GroupNormalization", "InstanceNormalization", "LpNormalization", "RMSNormalization")
# Their results are no larger than their float inputs allow, whatever the lengths.
_KEEPING = (
    *("Add", "AveragePool", "Cast", "Clip", "Concat", "Expand", "Flatten", "Gather", "Identity"),
    *("LeakyRelu", "MaxPool", "Mul", "Pad", "ReduceMax", "Relu", "Reshape"),
    *("Slice", "Split", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
)
# The operands that tell an op how much to make.
_SIZES = dict.fromkeys(("Expand", "OneHot", "Pad", "Tile", "Upsample"), slice(1, 2))
_SIZES |= {"ConstantOfShape": slice(1), "Loop": slice(1), "Range": slice(3), "Resize": slice(1, 4)}
_STEPS_TO_SIZE = 5  # from a norm's division back to its Reduce op


def bounded_tensors(graph: ir.Graph, fixed: Container[str]) -> set[ir.Value]:
    """Return what no input inflates: behind a norm, a squashing op, a Clip or a `fixed` range."""
    bounded = {value for value in graph.inputs if value.name in fixed}
    for node in graph:
        floats = (v for v in node.inputs if v and (v.dtype is None or v.dtype.is_floating_point()))
        moving = [value for value in floats if not is_constant(value)]
        keeps = is_op(node, *_KEEPING) or _is_fixed_mean(node)
        is_bounded = (keeps and moving and bounded.issuperset(moving)) or _bounds(node)
        bounded.update(value for value in node.outputs if is_bounded or value.name in fixed)
    return bounded


def spread_doubts(graph: ir.Graph, doubts: Mapping[str, str]) -> dict[str, str]:
    """Add each tensor whose size depends on one of the doubted ones, with the same doubt."""
    found = dict(doubts)
    for node in (node for node in graph if not (_bounds(node) or is_op(node, "Shape", "Size"))):
        if doubt := next(filter(None, (found.get(name_of(v)) for v in reads_of(node))), None):
            found |= {name_of(v): doubt for v in node.outputs if v.dtype != ir.DataType.BOOL}
    return found


def sizing_inputs(model: ir.Model) -> set[str]:
    """Return the inputs whose values, and not only their shapes, decide the size of a tensor."""
    sizers = (node for node in all_nodes(model) if is_op(node, *_SIZES))
    sizes = [value for node in sizers for value in node.inputs[_SIZES[node.op_type]] if value]
    nodes = upstream(sizes, stop=("Shape", "Size"))
    read = {*sizes, *(value for node in nodes for value in node.inputs)}
    return {name_of(value) for value in model.graph.inputs if value in read}


def _is_fixed_mean(node: ir.Node) -> bool:
    """A mean over a free length shrinks as that grows, until a fixed range is too coarse."""
    if not is_op(node, "GlobalAveragePool", "ReduceMean") or node.inputs[0] is None:
        return False
    shape = node.inputs[0].shape
    return shape is not None and all(isinstance(size, int) for size in shape[1:])


def _bounds(node: ir.Node) -> bool:
    if is_op(node, "Clip"):
        return list(map(is_constant, node.inputs[1:])) == [True, True]
    if is_op(node, "Div"):
        return _is_size(node.inputs[1]) and not is_constant(node.inputs[0])
    if is_op(node, "Mul"):
        makers = (value.producer() for value in node.inputs if value)
        inverses = [maker for maker in makers if maker and is_op(maker, "Div", "Reciprocal")]
        return any(
            all(map(is_constant, n.inputs[:-1])) and _is_size(n.inputs[-1]) for n in inverses
        )
    return is_op(node, *_SQUASHING) or node.op_type.endswith(("LayerNormalization", *_NORMS))


def _is_size(value: ir.Value | None, has_root: bool = False, steps: int = _STEPS_TO_SIZE) -> bool:
    """Tell whether it is the root of a sum or mean, by which a spelled-out norm divides."""
    node = None if value is None else value.producer()
    if node is None or not steps:
        return False
    if node.op_type.startswith("Reduce"):
        return has_root or node.op_type == "ReduceL2"
    has_root |= is_op(node, "Sqrt")
    is_step = is_op(node, "Add", "Clip", "Expand", "Max", "Sqrt")
    return is_step and any(_is_size(each, has_root, steps - 1) for each in node.inputs)
