"""Estimates the time of each form from the shapes seen at warm-up.

The rates are those of one x86 core with VNNI. They rank the choices the same way on every machine,
for `timing=False`, and are the unit that measured times are given in.
"""

import math
from collections.abc import Mapping

from ..core.choices import Form
from ..forms import spec_of
from ..forms.form_spec import Cost
from ..ops.layers.recurrent import LSTM
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan
from ..planning import FloatGraph, plan_layer
from ..statistics.work import Work

# All in nanoseconds.
NODE = 600  # to call one node
_PASS = 0.2  # for an elementwise op, on one value
_WEIGHT_BYTE = 0.02
_DEPTHWISE_SLOWDOWN = {True: 8, False: 4}  # integer, float: these are bound by memory
BORDER = 3 * _PASS  # for one value between a float and an integer Conv: convert, transpose, reorder


def weightless_time(graph: FloatGraph, work: Mapping[str, Work]) -> float:
    choosers = {op.name for op in graph.choosers}
    others = (work[name] for name in graph.ops if name in work and name not in choosers)
    return sum(entry.calls * NODE + entry.outputs * _PASS for entry in others) / 2  # many fuse


def float_time(graph: FloatGraph, work: Mapping[str, Work]) -> float:
    """Of an average call of the float model."""
    layers = ((op, plan_layer(graph, op, Form.FLOAT, "")) for op in graph.choosers)
    own = sum(layer_time(op, layer, work.get(op.name, Work())) for op, layer in layers)
    return own + weightless_time(graph, work)


def layer_time(op: Op, layer: OpPlan, work: Work) -> float:
    """A Conv's leaves out the borders, which depend on its neighbours."""
    if op.layer is None:
        return _pair_time(spec_of(op, layer.form).cost, work)
    if op.family is Family.LOOKUP:
        return work.calls * NODE + work.outputs * _PASS
    form, size = layer.form, sum(op.weight(connection).size for connection in op.weights)
    cost = spec_of(op, form).cost
    rate = cost.product * (_DEPTHWISE_SLOWDOWN[form.is_integer] if op.is_depthwise else 1)
    reads = work.steps if op.family is Family.RECURRENT else work.calls
    if op.layer is LSTM and form.is_integer and not layer.batch_dependent:  # one sample at a time
        reads = op.layer.uses(op, work.inputs, work.outputs)
    time = (
        op.layer.uses(op, work.inputs, work.outputs) * size * rate
        + reads * size * (1 if form.is_integer else 4) * _WEIGHT_BYTE
    )
    if op.family is Family.CONV:
        return time + work.calls * NODE
    if cost.step_nodes:
        return time + (work.steps * op.groups + work.calls) * cost.step_nodes * NODE
    nodes, before, after = cost.nodes, cost.input_passes, cost.output_passes
    if SMOOTHING in layer.arrays and form.is_integer:
        nodes, before = nodes + 1, before + 1
    return time + nodes * work.calls * NODE + (before * work.inputs + after * work.outputs) * _PASS


def _pair_time(cost: Cost, work: Work) -> float:
    """Of a product of two activations, which is a small product for each head."""
    time = work.calls * cost.nodes * NODE
    for (left, right), share in work.shapes.items():
        columns = right[-1] if len(right) > 1 else 1
        time += share * math.prod(left) * columns * cost.product
        time += share * (math.prod(left) + math.prod(right)) * cost.input_passes * _PASS
    return time
