"""Channel equalization: smoothing for Convs, folded into the Convs before them.

One grid serves all the channels of a tensor, so a narrow channel gets few of its levels.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..calibration import collect
from ..core.choices import Form
from ..core.graphs import Array, Feed, name_of
from ..core.progress import track
from ..data.sample import spread
from ..passes.channel_groups import ChannelGroup, equalization_step, find_channel_groups
from ..passes.source import apply_steps
from ..plan import Plan
from ..planning import Problem, Ranges, first_forms, pose_problem, tensors_to_observe
from ..runtime.sessions import core_count

_FEEDS = 32
# Half-way, since the readers' weights get as uneven as the channels get even.
_STRENGTH = 0.5
_QUIETEST = 1 / 64  # of the widest channel: one that was silent at warm-up may not stay so


def equalize(
    problem: Problem, ranges: Ranges, plan: Plan, feeds: Sequence[Feed]
) -> tuple[Problem, Ranges]:
    """The same problem on an equalized model, with the changed tensors observed on `feeds`."""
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
    steps = [equalization_step(factors)] if factors else []
    problem = pose_problem(apply_steps(problem.source, steps), problem.config)
    tracked = track(feeds, "equalize", problem.config.progress)
    fresh = collect(tracked, problem.observer(tensors), core_count())
    stale = {value.name for group in groups.values() for value in group.tensors}
    kept = {name: each for name, each in ranges.histograms.items() if name not in stale}
    return problem, Ranges(kept | fresh, problem.config.percentile)


def _is_free(problem: Problem, group: ChannelGroup) -> bool:
    """The user's rules and scales speak of the tensors as they are."""
    nodes = [
        node for value in group.tensors for node in (value.producer(), *value.consumers()) if node
    ]
    wishes = [problem.wishes[name_of(node)] for node in nodes]
    fixed = any(map(problem.has_fixed_weight, (*group.writers, *group.readers)))
    return not fixed and not any(wish.algos or wish.form or wish.pinned for wish in wishes)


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
