"""Channel equalization: smoothing for Convs, folded into the Convs before them.

One grid serves all the channels of a tensor, so a narrow channel gets few of its levels.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ..calibration import collect
from ..core.choices import Form, ScaleAlgo
from ..core.graphs import Array, Feed, name_of
from ..core.progress import track
from ..data.sample import Sample, spread
from ..forms import emit
from ..judge.judging import Judge
from ..judge.sqnr import to_decibels
from ..passes.channel_groups import ChannelGroup, equalization_step, find_channel_groups
from ..passes.source import apply_steps
from ..passes.step import Step
from ..plan import OpPlan
from ..planning import Problem, Ranges, first_forms, plan_model, pose_problem, tensors_to_observe
from ..runtime.sessions import core_count

logger = logging.getLogger(__name__)

_FEEDS, _JUDGED_FEEDS = 32, 16
_MENDED = 0.7  # of the weights' noise, by rounding with feedback, which is too slow to do twice
# Half-way, since the readers' weights get as uneven as the channels get even.
_STRENGTH = 0.5
_QUIETEST = 1 / 64  # of the widest channel: one that was silent at warm-up may not stay so


def equalize(
    problem: Problem, ranges: Ranges, judge: Judge, sample: Sample
) -> tuple[Problem, Ranges]:
    """The same problem on an equalized model, if the rules' plan is then nearer to float.

    The changed tensors are observed again, on `sample`.
    """
    plan, feeds = plan_model(problem, ranges, first_forms(problem)), sample.feeds
    static = {op.name for op in plan.ops if op.form is Form.STATIC}
    groups = {
        name: group
        for name, group in find_channel_groups(problem.ops).items()
        if _is_free(problem, group) and all(op.name in static for op in group.writers)
    }
    if not groups:
        return problem, ranges
    needed = set(tensors_to_observe(problem, first_forms(problem)))
    observed = {
        name: [name_of(value) for value in group.tensors if value.name in needed]
        for name, group in groups.items()
    }
    tensors = [tensor for names in observed.values() for tensor in names]
    peaks = _channel_peaks(problem, tensors, spread(feeds, _FEEDS))
    widest = {name: np.max([peaks[tensor] for tensor in observed[name]], axis=0) for name in groups}
    factors = {
        name: _factors(peak)
        for name, peak in widest.items()
        if np.isfinite(peak).all() and peak.any()
    }
    if not factors:
        return problem, ranges
    step = equalization_step(factors)
    equalized = _after(problem, step)
    tracked = track(feeds, "equalize", problem.config.progress)
    fresh = collect(tracked, equalized.observer(tensors), core_count())
    stale = {value.name for group in groups.values() for value in group.tensors}
    kept = {name: each for name, each in ranges.histograms.items() if name not in stale}
    new_ranges, judged = (
        Ranges(kept | fresh, problem.config.percentile),
        sample.spread(_JUDGED_FEEDS),
    )
    before, after = (
        _noise(*pair, judge, judged) for pair in ((problem, ranges), (equalized, new_ranges))
    )
    change = f"it takes the outputs from {to_decibels(before):.1f} to {to_decibels(after):.1f} dB"
    logger.debug("equalization: %s", change)
    if after < before:
        return equalized, new_ranges
    return _after(problem, replace(step, arrays={}, refusal=change)), ranges


def _after(problem: Problem, step: Step) -> Problem:
    return pose_problem(apply_steps(problem.source, [step]), problem.config, problem.evidence)


def _noise(problem: Problem, ranges: Ranges, judge: Judge, sample: Sample) -> float:
    """Of the rules' plan, once its weights are rounded with feedback."""
    layers = first_forms(problem)
    stored = {
        name: replace(layer, form=Form.STORAGE) if _is_plain(layer) else layer
        for name, layer in layers.items()
    }
    plans = (plan_model(problem, ranges.preferring(ScaleAlgo.MSE), x) for x in (layers, stored))
    whole, of_weights = (
        judge.fidelity(judge.session(emit(problem.model, plan)), sample).noise for plan in plans
    )
    return whole - _MENDED * min(of_weights, whole)


def _is_plain(layer: OpPlan) -> bool:
    return bool(layer.weights) and all(grid.dtype == "int8" for grid in layer.weights.values())


def _is_free(problem: Problem, group: ChannelGroup) -> bool:
    """The user's scales, and the rules that pin an op, speak of the tensors as they are."""
    nodes = [
        node for value in group.tensors for node in (value.producer(), *value.consumers()) if node
    ]
    wishes = [problem.wishes[name_of(node)] for node in nodes]
    layers = (*group.writers, *group.readers)
    fixed = any(problem.has_fixed_weight(op) or problem.has_weight_rule(op) for op in layers)
    return not fixed and not any(wish.form or wish.pinned for wish in wishes)


def _channel_peaks(problem: Problem, tensors: list[str], feeds: Sequence[Feed]) -> dict[str, Array]:
    observer = problem.observer(tensors, masked=False)

    def peaks(feed: Feed) -> dict[str, Array]:
        return {
            name: np.abs(x).max((0, *range(2, x.ndim)), initial=0) for name, x in observer(feed)
        }

    with ThreadPoolExecutor(core_count()) as pool:
        found = list(pool.map(peaks, feeds))
    return {name: np.max([each[name] for each in found], axis=0) for name in tensors}


def _factors(peaks: Array) -> Array:
    return np.asarray(np.maximum(peaks / peaks.max(), _QUIETEST) ** _STRENGTH, np.float32)
