"""A float model in which an extra input switches layers to their INT8 forms.

One session of it measures what each choice does to the model's outputs, on the real kernels.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..graph.basics import add_constant, name_of
from ..ops.layers.any_op import ANY_OP
from ..ops.op import Op
from ..ops.op_reading import read_ops
from ..ops.op_table import op_table
from ..plan import OpPlan, Plan
from ..targets import TARGETS
from .builder import Builder
from .form_table import spec_of
from .storage import read_as_planned


def emit_switchboard(
    prepared: ir.Model, plan: Plan, probes: Sequence[Sequence[OpPlan]]
) -> tuple[ir.Model, list[str]]:
    """The model, and the names of its extra inputs: a boolean for each probe, False by default.

    `plan` lends its scales to the probes' static layers.
    """
    model = prepared.clone()
    ops = read_ops(model, op_table(plan.custom_ops))
    read_as_planned(ops, (layer for probe in probes for layer in probe))
    b = Builder(model, plan.scales, TARGETS[plan.target])
    switches = [add_constant(model.graph, b.name("switch"), np.array(False)) for _ in probes]
    model.graph.inputs.extend(switches)
    for switch, probe in zip(switches, probes, strict=True):
        for layer in probe:
            b.scope = layer.name
            _add_switch(b, ops[layer.name], layer, switch)
    return model, list(map(name_of, switches))


def _add_switch(b: Builder, op: Op, layer: OpPlan, switch: ir.Value) -> None:
    """outputs  ->  If(switch, the form, else the outputs), for all who read them."""
    last = op.outputs[0].producer()
    assert last is not None and last.graph is not None
    readers = [list(value.uses()) for value in op.outputs]
    on = b.subgraph(lambda: spec_of(op, layer.form).write(b, op, layer))
    off = b.subgraph(lambda: [b.op("Identity", value) for value in op.outputs])
    for result, own in zip((*on.outputs, *off.outputs), 2 * op.outputs, strict=True):
        result.type = own.type if op.layer is ANY_OP else result.type
    choice = b.node("If", switch, outputs=len(op.outputs), then_branch=on, else_branch=off)
    last.graph.insert_after(last, b.take())
    for old, new, uses in zip(op.outputs, choice.outputs, readers, strict=True):
        for node, index in uses:
            node.replace_input_with(index, new)
        new.type, new.shape = old.type, old.shape
        if old.is_graph_output():
            old.name, new.name = new.name, old.name
            for index, output in enumerate(last.graph.outputs):
                if output is old:
                    last.graph.outputs[index] = new
