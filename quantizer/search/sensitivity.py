"""Measures what single layers, quantized alone, do to the model's outputs."""

from collections.abc import Container, Sequence
from concurrent.futures import Executor

import numpy as np

from ..algorithms.applying import AlgorithmRunner
from ..core.choices import Form
from ..core.progress import track
from ..evaluation.evaluator import Evaluator
from ..evaluation.sensitivity import sweep
from ..forms import emit_switchboard
from ..plan import OpPlan, Plan
from ..planning import FloatGraph, share_grid
from .candidates import Option, Unit

_MOST_PARTS = 96  # past this, neighbours are measured together, so the cost stays linear
_MOST_SEGMENTS, _SEGMENT_TIME = 12, 1e6  # a shorter segment is not worth its call
_BUDGET = 9e9  # estimated nanoseconds of running the model
_SWITCH_TIME = 10e3
# A layer that is quiet on a few feeds may be loud on the next, so none is measured on fewer.
_FEWEST_FEEDS, _ENOUGH_FEEDS = 2, 16


def _in_parts(count: int) -> list[range]:
    size = max(-(-count // _MOST_PARTS), 1)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _noises(
    graph: FloatGraph,
    plan: Plan,
    probes: Sequence[Sequence[OpPlan]],
    evaluator: Evaluator,
    feeds: int,
    run_time: float,
    executor: Executor | None = None,
) -> list[float]:
    """Returns the noise of each probe, which is a few layers in their forms, on so many feeds."""
    if not probes:
        return []
    model, switches = emit_switchboard(graph.model, plan, probes)
    segments = int(np.clip(run_time / _SEGMENT_TIME, 1, _MOST_SEGMENTS))
    return sweep(evaluator.spread(max(feeds, _FEWEST_FEEDS)), model, switches, segments, executor)


def measure_options(
    graph: FloatGraph,
    plan: Plan,
    units: Sequence[Unit],
    apply: AlgorithmRunner,
    evaluator: Evaluator,
    run_time: float,
    executor: Executor | None,
) -> None:
    """Set the noise of every option.

    Where measuring each form would take too long, a unit's roughest is measured, and the others
    follow from it by their local errors. `plan` has the scales of the static layers.
    """
    units = [unit for unit in units if not unit.settled]
    parts = [[units[i] for i in part] for part in _in_parts(len(units))]
    runs = int(_BUDGET / (run_time + _SWITCH_TIME * sum(len(unit.options) for unit in units)))
    groups = _group(parts, every_form=True)
    if len(groups) * min(len(evaluator.sample), _ENOUGH_FEEDS) > runs:
        groups = _group(parts, every_form=False)
    probes = [
        _with_tied_tables(graph, plan, [apply(x) for option in group for x in option.layers])
        for group in track(groups, "round weights", graph.config.progress)
    ]
    noises = _noises(
        graph, plan, probes, evaluator, runs // max(len(groups), 1), run_time, executor
    )
    for group, noise in zip(groups, noises, strict=True):
        for option in group:
            option.noise = noise / len(group)
    measured = {option for group in groups for option in group}
    for unit in units:
        for option in _quantized(unit):
            if option not in measured:
                known = _roughest(unit)
                option.noise = known.noise * (option.local_error or 0) / (known.local_error or 1)


def _with_tied_tables(graph: FloatGraph, plan: Plan, layers: list[OpPlan]) -> list[OpPlan]:
    """A lookup that shares a product's codes feels that product's form too."""
    by_name = {layer.name: layer for layer in layers}
    followers = {
        table.name: share_grid(graph.ops[table.name], table, by_name[product])
        for table in (plan.ops if graph.tied_tables else ())
        if (product := graph.tied_tables.get(table.name, "")) in by_name
    }
    return list((by_name | followers).values())


def _quantized(unit: Unit) -> list[Option]:
    return [option for option in unit.options if option.form is not Form.FLOAT]


def _roughest(unit: Unit) -> Option:
    """The likeliest of the rough forms: errors of the others scale from it the least."""
    options = _quantized(unit)
    return next((option for option in options if option.form is Form.DYNAMIC), options[0])


def _group(parts: list[list[Unit]], every_form: bool) -> list[list[Option]]:
    groups: dict[tuple[int, Form], list[Option]] = {}
    for number, part in enumerate(parts):
        for unit in part:
            for option in _quantized(unit):
                if every_form or option.local_error is None or option is _roughest(unit):
                    groups.setdefault((number, option.form), []).append(option)
    return list(groups.values())


def layer_sensitivity(
    graph: FloatGraph,
    plan: Plan,
    evaluator: Evaluator,
    run_time: float,
    only: Container[str] | None = None,
) -> dict[str, float]:
    """Returns the noise that each quantized layer of a finished plan adds alone, by op name."""
    choosers = {op.name for op in graph.choosers}
    layers = [op for op in plan.ops if op.name in choosers and op.form is not Form.FLOAT]
    if not layers:
        return {}
    run_time += _SWITCH_TIME * len(layers)
    feeds = int(_BUDGET / run_time / len(_in_parts(len(layers))))
    layers = [layer for layer in layers if only is None or layer.name in only]
    probes = [[layers[i] for i in part] for part in _in_parts(len(layers))]
    noises = _noises(graph, plan, probes, evaluator, feeds, run_time)
    pairs = zip(probes, noises, strict=True)
    return {layer.name: noise / len(probe) for probe, noise in pairs for layer in probe}
