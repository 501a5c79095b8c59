"""Tries the speed passes. One stays if it computes the same, and the clock finds it faster."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.choices import Form
from ..core.progress import track
from ..data.sample import Sample, outline_of, spread
from ..evaluation.checker import Checker
from ..evaluation.target_runtime import opener_for
from ..graph.basics import Feed, feed_bytes, name_of
from ..graph.op_ids import positions
from ..graph.protos import to_proto
from ..io.loading import model_size
from ..passes.source import Source
from ..passes.speed import SPEED_PASSES, SpeedPass
from ..passes.step import Step
from ..planning import FloatGraph, read_graph
from ..planning.constraints import OpFinder
from ..runtime.clock import Clock
from ..statistics.collecting import Statistics
from ..statistics.work import Work
from ..targets import TARGETS
from .drafts import Drafter, with_new_tensors

logger = logging.getLogger(__name__)

# Either is about the noise of a timing.
_CLEAR_GAIN, _CLEAR_LOSS = 1.01, 0.97
_FLOAT_GAIN, _HOPELESS = 1.1, 0.75
_MOST_GROWTH, _SLIGHT_GROWTH = 0.015, 4096  # of the float file's size; bytes
_WORTH_TIMING = 0.01  # of the float model's time, in the ops that a pass changes
_OBSERVING, _FEWEST_OBSERVED = 5e6, 24  # microseconds, and feeds, for the ranges of new tensors


def apply_sure_passes(source: Source, config: QuantizerConfig, feeds: Sequence[Feed]) -> Source:
    """Those that always pay, for a call that times nothing."""
    checker = Checker(source.model, config, feeds)
    for each in _open_passes(config) if feeds else ():
        if each.always_pays and each.anchors(source.model):
            held = _held(read_graph(source, config), each)
            if proposal := each.propose(source.model, held):
                source = _after(source, *proposal, checker.refusal(lambda: proposal[0]))
    return source


def try_speed_passes(
    graph: FloatGraph, statistics: Statistics, sample: Sample, timed: Sample, proof: Sequence[Feed]
) -> tuple[FloatGraph, Statistics]:
    """Tensors that the passes add are observed on `sample`. Each pass must hold on `proof` too."""
    config, calls = graph.config, _few_calls(timed)
    checker = Checker(graph.model, config, [*timed.spread(1).feeds, *proof])
    drafter = Drafter(graph, statistics, calls)
    clock, done = (
        Clock(opener_for(graph.config), calls, config.threads),
        {s.name for s in graph.source.steps},
    )
    passes = [each for each in _open_passes(config) if each.name not in done]
    for each in track(passes, "speed passes", config.progress):
        for held, share in _batches(graph, each, drafter):
            if proposal := each.propose(graph.model, held):
                model, step = proposal
                if share < _WORTH_TIMING and not each.always_pays:
                    refusal = f"its ops take only {share:.1%} of the time"
                else:
                    refusal = checker.refusal(lambda: model)  # noqa: B023
                if not refusal and share >= _WORTH_TIMING:
                    step, refusal = _timed(graph, each, model, step, drafter, clock)
                source = _after(graph.source, model, step, refusal)
                graph = read_graph(source, config)
    feeds = _affordable(sample, drafter)
    return graph, with_new_tensors(graph, statistics, feeds, probed=sample.feeds)


def _affordable(sample: Sample, drafter: Drafter) -> Iterator[Feed]:
    """A generator, so that nothing is profiled unless there is a tensor to observe."""
    microseconds = sum(work.microseconds for work in drafter.work.values())
    yield from spread(sample.feeds, max(int(_OBSERVING / (microseconds + 1)), _FEWEST_OBSERVED))


def _few_calls(timed: Sample) -> Sample:
    """One of each kind. Kinds that differ only in their lengths need no more than the shortest."""
    calls, shortest = timed.spread(1), dict[object, int]()
    for i in sorted(range(len(calls)), key=lambda i: feed_bytes(calls.feeds[i])):
        shortest.setdefault(tuple(map(outline_of, calls.feeds[i].values())), i)
    counts = Counter[int]()
    for feed, kind in zip(calls.feeds, calls.kinds, strict=True):
        counts[calls.kinds[shortest[tuple(map(outline_of, feed.values()))]]] += calls.counts[kind]
    return replace(calls.take(shortest.values()), counts=counts)


def _timed(
    graph: FloatGraph, each: SpeedPass, model: ir.Model, step: Step, drafter: Drafter, clock: Clock
) -> tuple[Step, str]:
    """The step with its gain, and any refusal."""
    changed = read_graph(_after(graph.source, model, step, ""), graph.config)
    drafts = drafter.draft(graph), drafter.draft(changed)
    before, after = (model_size(to_proto(draft)) for draft in drafts)
    if after - before > max(_MOST_GROWTH * graph.source.size, _SLIGHT_GROWTH):
        return step, f"it adds {(after - before) / graph.source.size:.0%} of the float size"
    timing = clock.time(*drafts)
    gain = timing.speedup
    pays = gain > _CLEAR_LOSS or not timing.is_clear if each.always_pays else gain > _CLEAR_GAIN
    if not pays and each.helps_float and gain > _HOPELESS:  # tuning leaves some layers float
        in_float = clock.time(graph.model, model).speedup
        pays = in_float > _FLOAT_GAIN and in_float * gain > 1
    logger.debug("%s: %.3f times the speed", each.name, gain)
    return replace(
        step, args=step.args | {"gain": round(gain, 3)}
    ), "" if pays else "it is no faster"


def _after(source: Source, model: ir.Model, step: Step, refusal: str) -> Source:
    steps = (*source.steps, replace(step, refusal=refusal))
    return replace(source, model=source.model if refusal else model, steps=steps)


def _open_passes(config: QuantizerConfig) -> list[SpeedPass]:
    return [each for each in SPEED_PASSES if each.domain in TARGETS[config.target].domains]


def _held(graph: FloatGraph, each: SpeedPass) -> set[int]:
    """The positions of the user's ops whose settings the pass would undo."""
    finder = OpFinder(graph.source)
    held = {at for op_id in graph.config.overrides for at in finder.index.find(op_id, "overrides")}
    for name, op in graph.ops.items():
        constraint, tensors = graph.constraints[name], (*op.node.inputs, *op.node.outputs)
        is_fixed = any(
            value is not None and value.name in graph.constraints.fixed for value in tensors
        )
        has_rules = bool(constraint.algos or graph.config.enabled_op_types)
        if is_fixed or constraint.form is Form.FLOAT or (each.retypes and has_rules):
            held.update(positions(op.node))
    return held


def _batches(
    graph: FloatGraph, each: SpeedPass, drafter: Drafter
) -> Iterator[tuple[set[int], float]]:
    """For each batch of the pass's edits, the ops to leave alone, and its share of the time."""
    anchors = each.anchors(graph.model)
    held = _held(graph, each) if anchors else set()
    keys = {node: _batch_of(node, each, drafter.work) if each.batch else None for node in anchors}
    for key in dict.fromkeys(keys.values()):
        nodes = {node for anchor in anchors if keys[anchor] == key for node in anchors[anchor]}
        others = (positions(anchor) for anchor in anchors if keys[anchor] != key)
        yield held.union(*others), drafter.share_of(nodes)


def _batch_of(node: ir.Node, each: SpeedPass, work: Mapping[str, Work]) -> object:
    """An op that no call reaches goes with the smallest."""
    assert each.batch is not None
    shapes = work.get(name_of(node), Work()).shapes
    return each.batch(max(shapes, key=shapes.__getitem__)[0] if shapes else (1,))
