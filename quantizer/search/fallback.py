"""After a failed check: moves the worst layers to safer forms, until the result passes."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count

import onnx_ir as ir

from ..core.choices import Form
from ..core.progress import track
from ..evaluation.evaluator import Evaluator
from ..forms import emit, spec_of
from ..graph.basics import name_of
from ..ops.op import Op
from ..plan import SMOOTHING, OpPlan
from ..planning import FloatGraph, plan_layer
from .sensitivity import affordable_sweep_feeds, layer_sensitivity
from .tuning import Tuned

logger = logging.getLogger(__name__)

_AIM = 1.4  # times below the allowed noise, since the checked batches now take part in the choice
# Beside a move to another integer form: one costs much time, the other the file's size.
_MOVE_COSTS = {Form.STORAGE: 1, Form.FLOAT: 16}
_PATIENT_ROUNDS = 4  # after these, the fewest layers that a round moves doubles each time


def safest_model(graph: FloatGraph, tuned: Tuned) -> ir.Model:
    """With every layer in float that the user has not fixed. If this fails, so does any other."""
    layers = _layers(graph, tuned)
    for op in graph.choosers:
        for form in list(_safer_forms(graph, op, layers[op.name].form))[-1:]:
            layers[op.name] = plan_layer(graph, op, form, "")
    return emit(graph.model, tuned.replan(layers))


def fall_back(
    graph: FloatGraph,
    tuned: Tuned,
    excess: float,
    check: Callable[[ir.Model], float],
    evaluator: Evaluator,
    run_time: float,
) -> Tuned:
    """The first safer result that passes, or else the safest. It is the last one `check` saw.

    `check` gives a model's noise over the most that is allowed, and `excess` is that of `tuned`.
    `evaluator` has the batches on which the result failed.
    """
    # A few batches often hold most of the noise, and the sweep may afford no more than those.
    evaluator = evaluator.worst(tuned.model, affordable_sweep_feeds(graph, run_time))
    noises = layer_sensitivity(graph, tuned.plan, evaluator, run_time)
    tried = tuple(each._replace(chosen=False) for each in tuned.seen)
    for number in track(count(), "safer forms", graph.config.progress):
        layers = _layers(graph, tuned)
        fewest = 2 ** max(number - _PATIENT_ROUNDS, 0)
        worst = _worst(graph, layers, noises, 1 - 1 / (_AIM * excess), fewest)
        if not worst:
            break
        layers |= {op.name: _next_safer(graph, tuned, op, layers[op.name]) for op in worst}
        plan = tuned.replan(layers)
        tuned = replace(tuned, plan=plan, model=emit(graph.model, plan), seen=tried)
        excess = check(tuned.model)
        logger.debug("%d layers in safer forms leave %.2f times the noise", len(worst), excess)
        moved = dict.fromkeys((op.name for op in worst), 0.0)
        noises |= moved | layer_sensitivity(graph, plan, evaluator, run_time, only=moved)
        if excess <= 1:
            break
    return replace(tuned, noises=noises)


def _layers(graph: FloatGraph, tuned: Tuned) -> dict[str, OpPlan]:
    names = {op.name for op in graph.choosers}
    return {layer.name: layer for layer in tuned.plan.ops if layer.name in names}


def _safer_forms(graph: FloatGraph, op: Op, form: Form) -> Iterator[Form]:
    later = () if graph.constraints[op.name].is_fixed else op.forms[op.forms.index(form) + 1 :]
    return (
        each
        for each in later
        if each is not Form.FLOAT or not graph.constraints.has_fixed_weight(op)
    )


def _worst(
    graph: FloatGraph,
    layers: Mapping[str, OpPlan],
    noises: Mapping[str, float],
    share: float,
    fewest: int,
) -> list[Op]:
    """The layers that can move and make up `share` of the noise of all that can."""
    movable = [op for op in graph.choosers if any(_safer_forms(graph, op, layers[op.name].form))]
    mean_size = sum(map(_size, graph.choosers)) / len(graph.choosers) or 1

    def gain(op: Op) -> float:
        """Its noise, over what its move costs: that grows with its weights."""
        safer = next(_safer_forms(graph, op, layers[op.name].form))
        return noises.get(op.name, 0) / (1 + _MOVE_COSTS.get(safer, 0) * _size(op) / mean_size)

    ranked = sorted(movable, key=gain, reverse=True)
    left, chosen = min(share, 0.9) * sum(noises.get(op.name, 0) for op in ranked), list[Op]()
    for op in ranked:
        if left > 0 or len(chosen) < fewest:
            chosen.append(op)
            left -= noises.get(op.name, 0)
    # A weight is stored once only while all of its readers have one form.
    readers = {name_of(n) for op in chosen for v in op.weights.values() for n in v.consumers()}
    like = {(op.op_type, layers[op.name].form) for op in chosen}
    sharers = (op for op in ranked[len(chosen) :] if op.name in readers)
    return chosen + [op for op in sharers if (op.op_type, layers[op.name].form) in like]


def _size(op: Op) -> int:
    return sum(op.weight(connection).size for connection in op.weights)


def _next_safer(graph: FloatGraph, tuned: Tuned, op: Op, layer: OpPlan) -> OpPlan:
    """The first step is to smooth a layer that the rules left plain, which costs little speed."""
    form, is_plain = layer.form, not (layer.arrays or spec_of(op, layer.form).calibrated)
    if is_plain and (same := tuned.variant(op, form)) and SMOOTHING in same.arrays:
        return replace(same, reason="without smoothing, the result failed its check")
    variants = (tuned.variant(op, safer) for safer in _safer_forms(graph, op, form))
    return replace(next(filter(None, variants)), reason=f"as {form}, the result failed its check")
