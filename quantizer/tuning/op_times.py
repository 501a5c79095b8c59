"""Measures the forms of each layer on this machine, with the runtime's profiler.

A layer runs alone, on the shapes that it had at warm-up. Layers of one shape share the result.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..core.graphs import Feed, is_constant, name_of, weight_bytes
from ..forms import emit
from ..ops.op import Family, Op
from ..plan import OpPlan, Plan
from ..planning import Problem
from ..propagation import QuantParams
from ..runtime.profiling import KernelCall, profile, profile_in_turn
from ..runtime.sessions import session_options
from .costs import NODE, layer_time
from .work import Shapes, Work

_BORDERS = ("QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput")
_MOST_SHAPES = 3  # the commonest stand for the rest
_BUDGET, _FEWEST_ROUNDS, _MOST_ROUNDS = 10e6, 4, 24  # estimated nanoseconds, for each form
_QUANTILE = 25
# Run alone, a layer finds its weight in the cache. In a model past this size, it does not.
_CACHE_BYTES, _COLD_BYTE = 16 << 20, 0.1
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
    problem: Problem, ops: Sequence[Op], variants: Sequence[Sequence[OpPlan]], work: Work
) -> list[Measured]:
    """`ops` read the same tensors, and each variant has a plan for each of them."""
    alone, shapes = _alone(problem, ops), _commonest(work)
    models = [emit(alone, _plan(problem, alone, ops, layers)) for layers in variants]
    estimate = layer_time(ops[0], variants[-1][0], work) / work.calls
    rounds = int(np.clip(_BUDGET / (estimate + 1), _FEWEST_ROUNDS, _MOST_ROUNDS))
    feeds = [feed for each in shapes for feed in [_feed(ops[0], each)] * rounds]
    profiles = profile_in_turn(models, session_options(threads=problem.config.threads), feeds)
    is_cold, measured = weight_bytes(problem.model) > _CACHE_BYTES, []
    for layers, runs in zip(variants, profiles, strict=True):
        times = np.reshape([_split(ops[0], calls) for calls in runs], (len(shapes), rounds, 2))
        quick = np.percentile(times[:, 1:], _QUANTILE, axis=1)
        values = sum(op.weight(connection).size for op in ops for connection in op.weights)
        reading = is_cold * values * (1 if layers[0].form.is_integer else 4) * _COLD_BYTE
        quick[:, 0] = np.maximum(quick[:, 0], reading)
        measured.append(Measured(*(np.array(list(shapes.values())) @ quick).tolist()))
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


def _alone(problem: Problem, ops: Sequence[Op]) -> ir.Model:
    """A recurrent op goes without its states and lengths."""
    nodes = [node for op in ops for node in (op.node, *op.absorbed)]
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v and v not in made)
    graph = ir.GraphView(
        [value for value in read if not is_constant(value)],
        [value for op in ops for value in op.outputs],
        nodes=nodes,
        initializers=[value for value in read if is_constant(value)],
        opset_imports=dict(problem.model.opset_imports),
        name="layer",
    ).clone()
    data = {value.name for value in ops[0].data}
    for value in [value for value in graph.inputs if value.name not in data]:
        for node, index in value.uses():
            node.replace_input_with(index, None)
        graph.inputs.remove(value)
    if ops[0].family is Family.RECURRENT:
        graph[0].resize_inputs(min(len(graph[0].inputs), 4))
    for value in (*graph.inputs, *graph.outputs):
        value.dtype = ir.DataType.FLOAT
    return ir.Model(graph, ir_version=problem.model.ir_version)


def _plan(problem: Problem, alone: ir.Model, ops: Sequence[Op], layers: Sequence[OpPlan]) -> Plan:
    decided = {layer.name: layer for layer in layers}
    for op in ops:  # a bias goes where its layer does
        part = replace(decided[op.name], weights={})
        decided |= {name_of(node): replace(part, name=name_of(node)) for node in op.absorbed}
    scales = {name_of(v): _ANY_GRID for op in ops for v in (*op.data, *op.outputs)}
    is_shared = layers[0].form is Form.STATIC and layers[0].input is None
    listed = tuple(decided[name_of(node)] for node in alone.graph)
    return Plan(listed, scales if is_shared else {}, problem.config.target, (), (), "", {})


def _feed(op: Op, shapes: Shapes) -> Feed:
    pattern = np.random.default_rng(0).standard_normal(1021, np.float32)
    return {
        name_of(v): np.resize(pattern, shape) for v, shape in zip(op.data, shapes, strict=False)
    }


def _split(op: Op, calls: Sequence[KernelCall]) -> Measured:
    """The time of a Scan would hold the profiler's own for each op inside."""
    times = [0.0, 0.0]
    for call in calls:
        if call.op_type != "Scan":
            is_border = op.family is Family.CONV and call.op_type in _BORDERS
            times[is_border] += max(1000 * call.microseconds - _profiler_time(), 0) + NODE
    return Measured(*times)


@cache
def _profiler_time() -> float:
    """What the profiler adds to each kernel: about all that it shows of a Neg of one value."""
    x = ir.val("x", ir.DataType.FLOAT, [1])
    node = ir.node("Neg", [x], outputs=[ir.val("y", ir.DataType.FLOAT, [1])])
    graph = ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": 13}, name="idle")
    feeds = [{"x": np.zeros(1, np.float32)}] * _MOST_ROUNDS
    runs = profile(ir.Model(graph, ir_version=7), session_options(), feeds)
    return 1000 * float(np.percentile([call.microseconds for (call,) in runs], _QUANTILE))
