"""Lists the scales that a result shows, under the names that the user's model gives them."""

from collections.abc import Container, Iterator

import onnx_ir as ir

from ..graph.basics import all_values, is_op, name_of
from ..passes.equal_weights import SHARE_WEIGHTS
from ..plan import OpPlan, Plan
from ..planning import FloatGraph
from ..propagation import QuantParams

# The passes put these around a layer. They move, repeat or drop values, or add zeros.
_MOVES = (
    *("Cast", "Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "Identity", "Pad"),
    *("Reshape", "Slice", "SpaceToDepth", "Squeeze", "Transpose", "Unsqueeze"),
)
_LAYERS = (
    *("Attention", "Conv", "ConvTranspose", "Einsum", "FusedConv", "FusedGemm", "FusedMatMul"),
    *("Gemm", "GRU", "LSTM", "MatMul"),
)


def named_scales(graph: FloatGraph, plan: Plan) -> dict[str, QuantParams]:
    """Return all scales. A tensor that stands for none of the user's keeps its name from a pass."""
    return _activation_scales(graph, plan) | _weight_scales(graph, plan)


def _activation_scales(graph: FloatGraph, plan: Plan) -> dict[str, QuantParams]:
    known = graph.source.names.tensors
    values = {name_of(value): value for value in all_values(graph.model)}
    scales = {name: params for name, params in plan.scales.items() if name in known}
    for name, params in plan.scales.items():
        if name not in known:
            scales.setdefault(next(_same_values(values[name], known), name), params)
    return scales


def _same_values(value: ir.Value, known: Container[str]) -> Iterator[str]:
    """Yield the user's tensors that `value` rearranges: first before it, and then after it."""
    source = value
    while source.name not in known and (maker := source.producer()) and _only_moves(maker):
        source = maker.inputs[0] or source
    if source.name in known:
        yield name_of(source)
    results = [value]
    for result in results:
        if result.name in known:
            yield name_of(result)
        readers = (use.node for use in result.uses() if use.idx == 0)
        results += [reader.outputs[0] for reader in readers if _only_moves(reader)]


def _only_moves(node: ir.Node) -> bool:
    if not is_op(node, "Concat"):
        return is_op(node, *_MOVES)
    # Only parts of one tensor, such as the taps of a Conv's frames.
    makers = [value and value.producer() for value in node.inputs]
    return len({maker.inputs[0] if maker and maker.inputs else object() for maker in makers}) == 1


def _weight_scales(graph: FloatGraph, plan: Plan) -> dict[str, QuantParams]:
    """Return the weights' scales, but not of a tied one that has scales along two axes."""
    scales, ambiguous = dict[str, QuantParams](), set()
    for layer in plan.ops:
        names = _weight_names(graph, layer) if layer.weights else {}
        for connection, params in layer.weights.items():
            if scales.get(names[connection], params).axis != params.axis:
                ambiguous.add(names[connection])
            scales[names[connection]] = params
    scales = {name: params for name, params in scales.items() if name not in ambiguous}
    for step in (step for step in plan.steps if step.name == SHARE_WEIGHTS.name):
        copies = step.args["copies"]
        scales |= {copy: scales[kept] for copy, kept in copies.items() if kept in scales}
    return scales


def _weight_names(graph: FloatGraph, layer: OpPlan) -> dict[str, str]:
    """Return the names by connection. A weight that a pass made takes that of the one before."""
    source, weights = graph.source, graph.ops[layer.name].weights
    names = {connection: name_of(value) for connection, value in weights.items()}
    noted = (at for at in layer.ids if at in source.names.constants)
    origins = [at for at in noted if source.ops[at].op_type in _LAYERS]
    if layer.op_type in _LAYERS and len(origins) == 1:
        for connection, name in zip(weights, source.names.constants[origins[0]], strict=False):
            if names[connection] not in source.names.tensors:
                names[connection] = name
    return names
