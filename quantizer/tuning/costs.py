"""Estimates the time of each form from the shapes seen at warm-up.

The rates are those of one x86 core with VNNI. They only rank the choices, the same way on every
machine; whether a choice is really faster is then timed.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from ..data.sample import Sample
from ..forms import spec_of
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan
from ..planning import Problem
from ..runtime.profiling import profile
from ..runtime.sessions import session_options

# All in nanoseconds.
_NODE = 600  # to call one node
_PASS = 0.2  # for an elementwise op, on one value
_WEIGHT_BYTE = 0.02
_DEPTHWISE_SLOWDOWN = {True: 8, False: 4}  # integer, float: these are bound by memory
_LAYOUT_PASSES = 4  # between a float and an integer Conv: convert, transpose, reorder


@dataclass
class Work:
    """What one op does in an average run."""

    calls: float = 0
    inputs: float = 0  # values in its first input
    outputs: float = 0
    steps: float = 0  # along its first input's first axis


def measure_work(problem: Problem, sample: Sample, timed: Sample) -> dict[str, Work]:
    """By op name. An op in a branch that no feed reaches is missing."""
    branches = any(op.node.graph is not problem.model.graph for op in problem.layers)
    # Any feed may be the one that reaches a branch, but only `timed` is sure to be uncut.
    sample = sample if branches and _is_uncut(sample, timed) else timed
    options = session_options(optimize=False, libraries=problem.config.custom_op_libraries)
    work: dict[str, Work] = defaultdict(Work)
    for calls, share in zip(
        profile(problem.model, options, sample.feeds), sample.weights, strict=True
    ):
        for call in calls:
            first = call.inputs[0][1] if call.inputs else []
            entry = work[call.name]
            entry.calls += share
            entry.inputs += math.prod(first) * share
            entry.outputs += sum(math.prod(shape) for _, shape in call.outputs) * share
            entry.steps += math.prod(first[:1]) * share
    return dict(work)


def _is_uncut(sample: Sample, timed: Sample) -> bool:
    return set(map(id, timed.feeds)) <= set(map(id, sample.feeds))


def weightless_time(problem: Problem, work: dict[str, Work]) -> float:
    others = (work[name] for name, op in problem.ops.items() if not op.weights and name in work)
    return sum(entry.calls * _NODE + entry.outputs * _PASS for entry in others) / 2  # many fuse


def layer_time(op: Op, layer: OpPlan, work: Work, integer_sides: tuple[bool, bool]) -> float:
    """`integer_sides` says whether the ops before and after it would run on integers."""
    assert op.layer is not None
    if op.family is Family.LOOKUP:
        return work.calls * _NODE + work.outputs * _PASS
    form, size = layer.form, sum(op.weight(connection).size for connection in op.weights)
    cost = spec_of(op, form).cost
    rate = cost.product * (_DEPTHWISE_SLOWDOWN[form.is_integer] if op.is_depthwise else 1)
    reads = work.steps if op.family is Family.RECURRENT else work.calls
    time = (
        op.layer.uses(op, work.inputs, work.outputs) * size * rate
        + reads * size * (1 if form.is_integer else 4) * _WEIGHT_BYTE
    )
    if op.family is Family.CONV:
        sides = zip(integer_sides, (work.inputs, work.outputs), strict=True)
        borders = [values for integer, values in sides if integer != form.is_integer]
        passes = 1.5 if form.is_integer else _LAYOUT_PASSES
        return time + (1 + len(borders)) * work.calls * _NODE + sum(borders) * passes * _PASS
    if cost.step_nodes:
        return time + (work.steps * op.groups + work.calls) * cost.step_nodes * _NODE
    nodes, before, after = cost.nodes, cost.input_passes, cost.output_passes
    if SMOOTHING in layer.arrays:
        nodes, before = nodes + 1, before + 1
    return time + nodes * work.calls * _NODE + (before * work.inputs + after * work.outputs) * _PASS
