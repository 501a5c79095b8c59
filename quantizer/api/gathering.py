"""The stages that read the data: from the user's model to a problem, histograms and a sample."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from ..calibration import Histogram
from ..config import QuantizerConfig
from ..core.choices import Effort, Target
from ..core.depot import Depot
from ..core.errors import ConfigError, suggest
from ..core.graphs import Feed, name_of, sorted_copy
from ..core.loading import ModelSource
from ..data.pieces import Cutter
from ..data.sample import Sample, Sampler
from ..data.warmup import Warmup
from ..data.windows import WindowSampler
from ..judge.judging import Evidence, sound_feeds
from ..passes.prepare import PREPARE
from ..passes.source import Source, apply_steps, open_source, prepare_source, run_passes
from ..planning import (
    Problem,
    first_forms,
    needs_data,
    opener_for,
    pose_problem,
    tensors_to_observe,
)
from ..runtime.branches import Branches
from ..runtime.drivers import lazy_runner
from ..runtime.on_openvino import require_openvino
from ..runtime.state_links import EVIDENCE_FEEDS, check_links, in_sequences, settle_links
from ..tuning import apply_sure_passes
from .calibrating import check_calibration, masks_of, open_warmup
from .dump import dump
from .saved_calibration import Calibration
from .workers import collect_on

_CHECKING_FEEDS, _TUNING_FEEDS = 16, 128
_CHECKING_CALLS, _TUNING_CALLS = 64, 320  # in sequences, where a call is often a single token


@dataclass(frozen=True)
class Gathered:
    """`uncut` has a whole batch for each kind that is cut in `sample`, and `timed` is never cut.

    `original` is the model before any pass.
    """

    original: Source
    histograms: dict[str, Histogram]
    sample: Sample
    uncut: Sample
    timed: Sample
    notes: tuple[str, ...]


def gather(
    model: ModelSource,
    config: QuantizerConfig,
    batches: Any,
    depot: Depot,
    executor: Executor | None = None,
) -> tuple[Problem, Gathered]:
    calibration = batches if isinstance(batches, Calibration) else None
    if isinstance(config.warmup_data, Calibration):
        raise ConfigError("Pass a Calibration in place of the batches, and feeds as warmup_data.")
    if config.target is Target.OPENVINO:
        require_openvino()  # before the long work
    source, tunes = open_source(model), config.effort is Effort.BALANCED
    depot.take_in(source.model)
    original = replace(source, model=sorted_copy(source.model))
    check_links(source.model.graph, config.state_links or {})
    _check_outputs(source.model.graph, config.outputs)
    warmup = open_warmup(None if calibration else batches, source, config)
    source = _through_passes(source, config, warmup, calibration)
    depot.take_in(source.model)

    opener = opener_for(config)
    problem = pose_problem(source, config, Evidence(masks_of(source, config, warmup)))
    run, branches = lazy_runner(source.model, opener), Branches(source.model, opener)
    cutter = Cutter(source.model.graph.inputs, run)
    sampler = Sampler(
        _TUNING_FEEDS if tunes else _CHECKING_FEEDS, branches, cutter, config.memory_budget_mb
    )
    windows = WindowSampler(_TUNING_CALLS if tunes else _CHECKING_CALLS, config.memory_budget_mb)
    watched = _watch(
        in_sequences(warmup, source.model.graph, config.state_links, run), sampler, windows
    )
    if calibration is None:
        histograms = _calibrate(model, problem, warmup, watched, executor)
    else:
        histograms = calibration.histograms
        deque(watched, maxlen=0)
    notes, sample = [], sound_feeds(sampler.sample(), run)
    if windows.is_needed:
        sample = windows.sample(sample)
    elif len(sample) < len(sampler.sample()):
        notes.append("Batches with NaN or infinities were left out of tuning and of the check.")
    feeds = [
        *warmup.first,
        *sample.spread(len(sample) if windows.is_needed else EVIDENCE_FEEDS).feeds,
    ]
    links = settle_links(source.model.graph, config.state_links, feeds, run) if feeds else {}
    evidence = Evidence(problem.evidence.masks, links, branches.one_sided(), windows.is_needed)
    if evidence.one_sided_ifs:
        problem = pose_problem(source, config, evidence)
    uncut = sound_feeds(sampler.uncut(), run)
    problem = replace(problem, evidence=evidence)
    return problem, Gathered(original, histograms, sample, uncut, sampler.timed(), tuple(notes))


def _check_outputs(graph: ir.Graph, outputs: Collection[str]) -> None:
    known = [name_of(value) for value in graph.outputs]
    for name in sorted(set(outputs) - set(known)):
        raise ConfigError(f"outputs: the model has no output {name!r}. {suggest(name, known)}")


def _through_passes(
    source: Source, config: QuantizerConfig, warmup: Warmup, calibration: Calibration | None
) -> Source:
    if calibration is None:
        source = prepare_source(source, config, warmup.given)
        dump(source.model, "1-prepared", config)
        source = run_passes(source, config, warmup.first)
        if not is_timed(config):
            source = apply_sure_passes(source, config, warmup.first)
    else:
        check_calibration(calibration, source, config)
        prepared = [step.name for step in calibration.steps].index(PREPARE.name) + 1
        source = apply_steps(source, calibration.steps[:prepared])
        dump(source.model, "1-prepared", config)
        source = apply_steps(source, calibration.steps[prepared:])
    dump(source.model, "2-rewritten", config)
    return source


def _watch(feeds: Iterable[Feed], sampler: Sampler, windows: WindowSampler) -> Iterator[Feed]:
    """Pass the feeds on, keeping some."""
    for feed in feeds:
        windows.add(feed, sampler.add(feed))
        yield feed


def _calibrate(
    model: ModelSource,
    problem: Problem,
    warmup: Warmup,
    feeds: Iterable[Feed],
    executor: Executor | None,
) -> dict[str, Histogram]:
    if not warmup.first and needs_data(problem, first_forms(problem)):
        warmup.require()
    tensors = tensors_to_observe(problem)
    if executor is None:
        return problem.collect(feeds, tensors)
    return collect_on(executor, model, problem, tensors, map(dict, feeds))[0]


def is_timed(config: QuantizerConfig) -> bool:
    return config.timing and config.effort is Effort.BALANCED
