"""Walks the graph, and replaces each op with its form."""

from collections.abc import Sequence

import onnx_ir as ir

from ..core.choices import Form
from ..core.errors import ConfigError
from ..graph.basics import name_of
from ..ops.op import Op
from ..ops.op_reading import read_ops
from ..ops.op_table import op_table
from ..passes.interface import restore_interface
from ..plan import Plan
from ..targets import TARGETS
from .axis_names import separate_axis_names
from .builder import Builder
from .form_table import spec_of
from .reshapes import merge_reshapes
from .shared_codes import share_tables, share_transposes
from .smoothed_input import fold_smoothing_into_norms
from .storage import read_as_planned
from .tidy import tidy
from .unquantized import keep_float


def emit(prepared: ir.Model, plan: Plan) -> ir.Model:
    """Return the INT8 graph that the plan makes of the optimized float graph."""
    b = write_ops(prepared, plan)
    fold_smoothing_into_norms(b)
    merge_reshapes(b)
    share_tables(b)
    share_transposes(b)
    tidy(b)
    separate_axis_names(b)
    restore_interface(b.model)
    return b.model


def write_ops(prepared: ir.Model, plan: Plan, builder: type[Builder] = Builder) -> Builder:
    """Replace each op by its form, in a copy of the graph. Returns the builder, which holds it."""
    model = prepared.clone()
    float_ops = {op.name for op in plan.ops if op.form is Form.FLOAT}
    ops = read_ops(model, op_table(plan.custom_ops), float_ops)
    if list(ops) != [op.name for op in plan.ops]:
        raise ConfigError("The plan does not list this model's ops. Make it again from the model.")
    read_as_planned(ops, plan.ops)
    b = builder(model, plan.scales, TARGETS[plan.target])
    replaced: dict[ir.Value, ir.Value] = {}
    for decision in plan.ops:
        op = ops[decision.name]
        graph = op.node.graph
        if graph is None:  # absorbed by an earlier op
            continue
        b.scope, b.graph = op.name, graph
        op.data = [replaced.get(value, value) for value in op.data]
        if decision.form is Form.FLOAT:
            keep_float(b, op)
            graph.insert_before(op.node, b.take())
            continue
        outputs = spec_of(op, decision.form).write(b, op, decision)
        graph.insert_before(op.node, b.take())
        replaced.update(_replace(op, outputs))
    return b


def _replace(op: Op, outputs: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
    """The new values take over the names and readers of the old ones."""
    replaced = dict(zip(op.outputs, outputs, strict=True))
    for old, new in replaced.items():
        new.name, new.type, new.shape = name_of(old), old.type, old.shape
        new.doc_string = old.doc_string
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    assert op.node.graph is not None
    op.node.graph.remove([op.node, *op.absorbed], safe=True)
    return replaced
