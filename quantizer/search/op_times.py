"""Measures the forms of each layer on this machine.

A layer runs alone, on the shapes that it had at warm-up. Layers of one shape share the result. The
clock times each form, since the profiler adds more to a small kernel than it takes. The profiler
tells which share of a Conv's time goes to entering and leaving its layout.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..data.sample import Sample
from ..evaluation.target_runtime import kernels_of, opener_for
from ..forms import emit
from ..graph.basics import Feed, is_constant, name_of, weight_bytes
from ..ops.op import Family, Op
from ..plan import BIAS, OpPlan, Plan
from ..planning import FloatGraph
from ..propagation import QuantParams
from ..runtime.clock import time_each
from ..statistics.work import Shapes, Work
from .costs import NODE

# OpenVINO's float and integer Convs share a layout, so only a model's ends pay for these.
_ENDS = {"Reorder", "Subtract"}
_BORDERS = {"Convert", "FakeQuantize"}  # OpenVINO's, and then onnxruntime's
_BORDERS |= {"QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput"}
_MOST_SHAPES = 3  # the commonest stand for the rest
# Run alone, a layer finds its weight in the core's cache. In a model past this size, it does not.
_CACHE_BYTES, _COLD_BYTE = 1 << 20, 0.04  # nanoseconds
_ANY_GRID = QuantParams(0.02, 128)


class Measured(NamedTuple):
    """Nanoseconds in an average call. `border` is a Conv's time to convert its input and output."""

    core: float
    border: float


def signature(ops: Sequence[Op], work: Mapping[str, Work]) -> Hashable:
    """Equal for layers that take equally long."""
    layers = [
        (op.op_type, str(op.node.attributes), [op.weight(c).shape for c in op.weights], not op.bias)
        for op in ops
    ]
    return str(layers), tuple(_commonest(work[ops[0].name]).items())


def can_measure(op: Op, work: Mapping[str, Work]) -> bool:
    shapes = work[op.name].shapes if op.name in work else {}
    is_filled = bool(shapes) and all(len(each) >= len(op.data) for each in shapes)
    return is_filled and any(form.is_integer for form in op.forms)


def measure(
    graph: FloatGraph, ops: Sequence[Op], variants: Sequence[Sequence[OpPlan]], work: Work
) -> list[Measured]:
    """`ops` read the same tensors, and each variant has a plan for each of them."""
    alone, shapes = _alone(graph, ops), _commonest(work)
    for value, *seen in zip(ops[0].data, *shapes, strict=False):
        own = next(each for each in alone.graph.inputs if each.name == value.name)
        own.shape = own.shape or ir.Shape([None] * len(seen[0]))  # OpenVINO needs the rank
    models = [emit(alone, _plan(graph, alone, ops, layers)) for layers in variants]
    threads = graph.config.threads
    sessions = [
        opener_for(graph.config)(model, threads) for model in (*models, _idle_model(ops[0], alone))
    ]
    feeds = [_feed(ops[0], each) for each in shapes]
    times = np.array([time_each(sessions, feed, threads) for feed in feeds])
    totals = 1e9 * np.array(list(shapes.values())) @ np.maximum(times[:, :-1] - times[:, -1:], 0)
    is_cold = weight_bytes(graph.model) > _CACHE_BYTES
    values = is_cold * sum(op.weight(connection).size for op in ops for connection in op.weights)
    measured = []
    for model, layers, total in zip(models, variants, totals.tolist(), strict=True):
        is_conv = ops[0].family is Family.CONV
        kernels = kernels_of(graph.config, model, Sample(feeds[:1], [0], {0: 1})) if is_conv else ()
        border, ends = (
            total * sum(kernel.share for kernel in kernels if kernel.op_type in op_types)
            for op_types in (_BORDERS, _ENDS)
        )
        reading = work.calls * values * (1 if layers[0].form.is_integer else 4) * _COLD_BYTE
        measured.append(Measured(total - border - ends + reading + work.calls * NODE, border))
    return measured


def _commonest(work: Work) -> dict[Shapes, float]:
    """Their shares add up to those of all."""
    ranked = sorted(work.shapes, key=lambda shapes: -work.shapes[shapes])
    largest = max(ranked, key=lambda shapes: work.shapes[shapes] * np.prod(shapes[0]))
    kept = dict.fromkeys([largest, *ranked[: _MOST_SHAPES - 1]], 0.0)
    for shapes, share in work.shapes.items():
        sizes = {
            each: abs(np.log1p(np.prod(each[0])) - np.log1p(np.prod(shapes[0]))) for each in kept
        }
        kept[shapes if shapes in kept else min(sizes, key=sizes.__getitem__)] += share
    return kept


def _alone(graph: FloatGraph, ops: Sequence[Op]) -> ir.Model:
    """A recurrent op goes without its states and lengths."""
    nodes = [node for op in ops for node in (op.node, *op.absorbed)]
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v and v not in made)
    own = ir.GraphView(
        [value for value in read if not is_constant(value)],
        [value for op in ops for value in op.outputs],
        nodes=nodes,
        initializers=[value for value in read if is_constant(value)],
        opset_imports=dict(graph.model.opset_imports),
        name="layer",
    ).clone()
    data = {value.name for value in ops[0].data}
    for value in [value for value in own.inputs if value.name not in data]:
        for node, index in value.uses():
            node.replace_input_with(index, None)
        own.inputs.remove(value)
    if ops[0].family is Family.RECURRENT:
        own[0].resize_inputs(min(len(own[0].inputs), 4))
    for value in (*own.inputs, *own.outputs):
        value.dtype = ir.DataType.FLOAT
    return ir.Model(own, ir_version=graph.model.ir_version)


def _plan(graph: FloatGraph, alone: ir.Model, ops: Sequence[Op], layers: Sequence[OpPlan]) -> Plan:
    decided = {layer.name: layer for layer in layers}
    for op in ops:
        if op.bias is not None:  # which fits any grid
            blank = {BIAS: np.zeros(op.weight().shape[op.axis], np.float32)}
            decided[op.name] = replace(decided[op.name], arrays=decided[op.name].arrays | blank)
        part = replace(decided[op.name], weights={})
        decided |= {name_of(node): replace(part, name=name_of(node)) for node in op.absorbed}
    scales = {name_of(v): _ANY_GRID for op in ops for v in (*op.data, *op.outputs)}
    is_shared = layers[0].form is Form.STATIC and layers[0].input is None
    listed = tuple(decided[name_of(node)] for node in alone.graph)
    return Plan(listed, scales if is_shared else {}, graph.config.target, (), (), "")


def _feed(op: Op, shapes: Shapes) -> Feed:
    pattern = np.random.default_rng(0).standard_normal(1021, np.float32)
    return {
        name_of(v): np.resize(pattern, shape) for v, shape in zip(op.data, shapes, strict=False)
    }


def _idle_model(op: Op, alone: ir.Model) -> ir.Model:
    """It takes the same feed, and so shows what a call costs by itself."""
    inputs = [
        ir.val(name_of(value), ir.DataType.FLOAT, value.shape) for value in alone.graph.inputs
    ]
    node = ir.node("Size", inputs[:1], outputs=[ir.val(f"{op.name}:size", ir.DataType.INT64)])
    graph = ir.Graph(inputs, node.outputs, nodes=[node], opset_imports={"": 13}, name="idle")
    return ir.Model(graph, ir_version=7)
