"""Finds the tensors whose range at warm-up says too little about their range in service."""

from collections.abc import Container

import onnx_ir as ir

from ..core.graphs import constant_of, input_at, is_constant, is_op, name_of, reads_of

_SUMS = ("CumSum", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare")
# Their results are of the same size, however large their inputs are.
_BOUNDING = (
    *("ArgMax", "ArgMin", "Cos", "Equal", "Erf", "Greater", "GreaterOrEqual", "HardSigmoid"),
    *("Less", "LessOrEqual", "Shape", "Sigmoid", "Sign", "Sin", "Size", "Softmax", "Softsign"),
    *("GRU", "LSTM", "RNN", "Tanh"),
)
_NORMS = ("GroupNormalization", "InstanceNormalization", "LpNormalization", "RMSNormalization")
_SHAPED_BY_OTHERS = ("Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Slice", "Tile")


def find_untrusted(model: ir.Model, one_sided_ifs: Container[str]) -> dict[ir.Value, str]:
    """With the reason for each."""
    free_axes = [
        (axis, dim)
        for value in model.graph.inputs
        for axis, dim in enumerate(value.shape or ())
        if not (isinstance(dim, int) and dim > 0)
    ]
    has_lengths = any(axis for axis, _ in free_axes)
    named = {dim for _, dim in free_axes if isinstance(dim, ir.SymbolicDim) and dim.value}
    untrusted: dict[ir.Value, str] = {}
    for node in model.graph:
        if node.name in one_sided_ifs:
            reason = f"its range depends on a branch of {node.name!r} that no warm-up batch takes"
        elif any(d in named or (has_lengths and not isinstance(d, int)) for d in _summed(node)):
            reason = f"its range grows with the input's length, through {name_of(node)!r}"
        else:
            reason = next(filter(None, map(untrusted.get, _sized_by(node))), "")
        if reason:
            untrusted.update(dict.fromkeys(node.outputs, reason))
    return untrusted


def _summed(node: ir.Node) -> list[object]:
    """The sizes of the axes that the node sums over. An unknown one is None."""
    x = node.inputs[0] if is_op(node, *_SUMS) else None
    if x is None or _is_weighted_mean(x):
        return []
    if x.shape is None:
        return [None]
    given = constant_of(input_at(node, 1))
    axes = node.attributes.get_ints("axes") if given is None else given.ravel().tolist()
    return [x.shape[axis] for axis in axes or range(len(x.shape))]


def _is_weighted_mean(x: ir.Value) -> bool:
    node = x.producer()
    makers = [v.producer() for v in node.inputs if v] if node and is_op(node, "Mul") else []
    return any(maker is not None and is_op(maker, "Softmax") for maker in makers)


def _sized_by(node: ir.Node) -> list[ir.Value]:
    """The inputs that the size of the node's results follows."""
    constants = [is_constant(value) for value in node.inputs]
    if is_op(node, *_BOUNDING) or node.op_type.endswith(("LayerNormalization", *_NORMS)):
        return []
    if is_op(node, "Div") and not constants[1]:
        return []  # a mean, or a norm that is spelled out
    if is_op(node, "Clip") and constants[1:] == [True, True]:
        return []
    if is_op(node, *_SHAPED_BY_OTHERS):
        return [value for value in node.inputs[:1] if value is not None]
    return list(reads_of(node))
