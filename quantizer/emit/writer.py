"""Walks the graph, and replaces each op with its form."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..choices import Form
from ..graphs import all_nodes, name_of
from ..op_ids import untag_ops
from ..op_table import Role, op_table
from ..ops import Op, read_ops
from ..plan import Plan
from .builder import Builder
from .forms import write_layer
from .static import static_weightless
from .unquantized import keep_float


def emit(prepared: ir.Model, plan: Plan) -> ir.Model:
    model = prepared.clone()
    float_ops = {op.name for op in plan.ops if op.form is Form.FLOAT}
    ops = read_ops(model, op_table(plan.custom_ops), plan.target, float_ops)
    b = Builder(model, plan.scales, plan.target)
    replaced: dict[ir.Value, ir.Value] = {}
    for decision in plan.ops:
        op = ops[decision.name]
        graph = op.node.graph
        if graph is None:  # a bias that its layer absorbed
            continue
        b.scope, b.graph = op.name, graph
        op.data = [replaced.get(value, value) for value in op.data]
        if decision.form is Form.FLOAT:
            keep_float(b, op)
            graph.insert_before(op.node, b.take())
            continue
        is_layer = op.role is Role.LAYER
        outputs = write_layer(b, op, decision) if is_layer else static_weightless(b, op)
        graph.insert_before(op.node, b.take())
        replaced.update(_replace(op, outputs))
    RemoveUnusedNodesPass()(model)
    untag_ops(model)
    _drop_inferred_shapes(model)
    return model


def _replace(op: Op, outputs: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
    """The new values take over the names and readers of the old ones."""
    replaced = dict(zip(op.outputs, outputs, strict=True))
    for old, new in replaced.items():
        new.name, new.type, new.shape = name_of(old), old.type, old.shape
        new.doc_string = old.doc_string
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    assert op.node.graph is not None
    op.node.graph.remove([op.node, op.bias_add] if op.bias_add else op.node, safe=True)
    return replaced


def _drop_inferred_shapes(model: ir.Model) -> None:
    """The runtime infers them again, and in a small model they outweigh the weights."""
    for node in all_nodes(model):
        for value in node.outputs:
            if not node.domain and not value.is_graph_output():
                value.type = value.shape = None
    for value in model.graph.initializers.values():
        if not value.is_graph_output():
            value.type = value.shape = None
