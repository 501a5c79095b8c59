"""Runs two models, as they are, over the same batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.choices import Target
from ..core.errors import ConfigError, DataError, ModelError
from ..core.progress import Progress, track
from ..data.feeds import count_feeds, fit_feed, read_labelled
from ..data.feeds.preprocessor import PREPROCESSOR_FILE
from ..data.feeds.reading import for_model
from ..data.feeds.specs import specs_of, without_defaults
from ..data.labels import Labels
from ..data.padding import Mask, find_masks
from ..data.sample import Sampler
from ..data.sequences import links_of
from ..evaluation.fidelity import Fidelity, FidelityScorer, Score, Subject
from ..evaluation.next_token import Divergence, next_token_outputs
from ..evaluation.scorers import Metric, choose_scorer
from ..evaluation.scoring import Call, Scorer, score
from ..evaluation.sqnr import to_decibels
from ..evaluation.subjects import learn_subjects
from ..evaluation.target_runtime import opener_for
from ..graph.basics import Array, Feed, is_constant, name_of, sort_nodes
from ..graph.shapes import infer_shapes
from ..io.atomic import PathLike
from ..io.loading import ModelSource, load_model, model_size
from ..passes.prepare import runnable
from ..report.comparison import Comparison, ModelCost, OutputFidelity
from ..runtime.branches import Branches
from ..runtime.clock import Latency, time_in_turn
from ..runtime.cpu import describe_cpu
from ..runtime.draws import draw_for, draws_numbers, with_fixed_draws
from ..runtime.drivers import Outputs, Stream
from ..runtime.kernels import Kernel, share_of, why_slower
from ..runtime.sessions import Session
from ..runtime.state_links import EVIDENCE_FEEDS, check_links, in_sequences, settle_links
from ..targets import ONNXRUNTIME, TARGETS
from .inputs import preprocessor_of
from .recording_calls import calls_for
from .result import QuantizedModel

_TIMING_SECONDS = 1.0
_TIMING_FEEDS = 16
_NAMED = 4  # state links


def compare(
    float_model: ModelSource | QuantizedModel,
    int8_model: ModelSource | QuantizedModel,
    batches: Any,
    *,
    labels: Any = None,
    metric: Metric | None = None,
    threads: int = 1,
    batch_size: int | None = None,
    state_links: Mapping[str, str] | None = None,
    custom_op_libraries: Sequence[PathLike] = (),
    progress: bool | Progress = True,
    target: Target | str | None = None,
) -> Comparison:
    """Measure any two models with the same inputs and outputs. The batches are read once.

    Accuracy is top-1 against the labels, unless there is a `metric(session)` or a
    `metric(outputs, label)`. `batch_size` cuts whole arrays into batches. The other arguments
    mean what the options of the same names do: `state_links={}` feeds the batches as they are.
    Both models run on the runtime of `target`: by default a result's own, or else onnxruntime.
    """
    scorer, sources = choose_scorer(metric), (float_model, int8_model)
    config = _config(sources, threads, batch_size, state_links, custom_op_libraries, progress)
    config.set("target", config.target if target is None else target)
    models = [load_model(s.model if isinstance(s, QuantizedModel) else s) for s in sources]
    _check_interfaces(*(model.graph for model in models))
    check_links(models[0].graph, config.state_links or {})
    batches = for_model(batches, next(filter(None, map(_preprocessor, sources)), None))
    batches = calls_for(batches, models, config)  # a recording knows a model by its nodes' order
    for model in models:
        sort_nodes(model)
    opener, sizes = opener_for(config), list(map(model_size, models))
    models = list(map(runnable, models))
    sessions = [opener(with_fixed_draws(model), threads) for model in models]
    scored = _score(models, sessions, batches, labels, scorer, config)
    if any(map(draws_numbers, models)):
        sessions[:] = [opener(model, threads) for model in models]
    accuracy, note = scorer.verdict(sessions)
    timing = time_in_turn(sessions, scored.sampler.timed(_TIMING_FEEDS), threads, _TIMING_SECONDS)
    sessions.clear()  # profiling opens its own
    runtime, timed = TARGETS[config.target].runtime, scored.sampler.timed()
    kernels = [runtime.kernels(m, threads, config.custom_op_libraries, timed) for m in models]
    elsewhere = f"Both models ran on {runtime.name}." * (runtime is not ONNXRUNTIME)
    before, after = map(_cost, sizes, (timing.baseline, timing.other), kernels)
    return Comparison(
        accuracy=accuracy,
        outputs={
            name: _fidelity(each, scored.divergences.get(name))
            for name, each in scored.fidelity.scores.items()
        },
        float_model=before,
        int8_model=after,
        speedup=timing.speedup,
        calls=timing.kinds,
        size_ratio=before.size_bytes / after.size_bytes,
        why_slower=why_slower(timing, *kernels),
        batches=scored.sampler.seen,
        state_links=scored.links,
        threads=config.threads,
        cpu=describe_cpu(),
        notes=tuple(filter(None, (note, *scored.notes, elsewhere, timing.doubt))),
    )


def _preprocessor(source: ModelSource | QuantizedModel) -> Path | None:
    """That of a result is its float model's."""
    if isinstance(source, QuantizedModel):
        return next((file for file in source.plan._inputs if file.name == PREPROCESSOR_FILE), None)
    return preprocessor_of(source)


def _config(
    sources: Sequence[object],
    threads: int,
    batch_size: int | None,
    state_links: Mapping[str, str] | None,
    libraries: Sequence[PathLike],
    progress: bool | Progress,
) -> QuantizerConfig:
    """The arguments, checked as the options of the same names are."""
    config = QuantizerConfig(threads=threads, progress=progress)
    config.set("state_links", state_links)
    config.set("custom_op_libraries", libraries)
    try:
        config.warmup_batch_size = batch_size
    except ConfigError as error:
        raise ConfigError(str(error).removeprefix("warmup_")) from None
    for result in sources:
        if isinstance(result, QuantizedModel):
            _inherit(config, result._runs_with)
    return config


class _Scored(NamedTuple):
    fidelity: Fidelity
    divergences: dict[str, float]
    sampler: Sampler
    links: dict[str, str]
    notes: list[str]


def _score(
    models: Sequence[ir.Model],
    sessions: Sequence[Session],
    batches: Any,
    labels: Any,
    scorer: Scorer,
    config: QuantizerConfig,
) -> _Scored:
    """The one pass over the batches."""
    graph, size = models[0].graph, config.warmup_batch_size
    total = count_feeds(batches, graph.inputs, size)
    labelled = track(read_labelled(batches, graph.inputs, size), "compare", config.progress, total)
    inputs, outputs = _shared_inputs(graph, sessions), [name_of(value) for value in graph.outputs]
    run, (raw, beside) = Stream(outputs).start(sessions[0]), tee(labelled)
    marked = in_sequences((fit_feed(f, inputs) for f, _ in raw), graph, config.state_links, run)
    fitted = ((feed, *own) for feed, own in zip(marked, beside, strict=True))
    first = list(islice(fitted, EVIDENCE_FEEDS))
    if not first:
        raise DataError("There are no batches to compare the models on. Pass at least one.")
    feeds = [feed for feed, *_ in first]
    links, masks = settle_links(graph, config.state_links, feeds, run), find_masks(feeds[:2], run)
    driver = Stream(outputs, {} if links_of(feeds) else links)
    draws = all(map(draws_numbers, models))
    examples = zip(feeds, driver.run(sessions[0], feeds), strict=True)
    judged = FidelityScorer(_subjects(models[0], masks, examples), masks)
    divergence = Divergence(next_token_outputs(models[0], links), masks)
    sampler = Sampler(_TIMING_FEEDS, Branches(models[0], opener_for(config)))
    given = None if labels is None else Labels(labels, total)
    calls = ((feed, label) for feed, _, label in chain(first, fitted))
    runs = _runs(calls, [*map(driver.start, sessions)], given, sampler, draws)
    score([judged, divergence, scorer], runs)
    unfed = sorted(first[0][1].keys() - feeds[0].keys())
    notes = list(_notes(links, bool(driver.links), masks, draws, unfed))
    return _Scored(judged.fidelity(), divergence.means(), sampler, links, notes)


def _shared_inputs(graph: ir.Graph, sessions: Sequence[Session]) -> list[ir.Value]:
    """Another tool may have made a constant of an input with a default."""
    names = [{value.name for value in s.get_overridable_initializers()} for s in sessions]
    return [v for v in graph.inputs if not is_constant(v) or all(v.name in own for own in names)]


def _subjects(
    model: ir.Model, masks: Sequence[Mask], runs: Iterable[tuple[Feed, Outputs]]
) -> dict[str, Subject]:
    model = model.clone()
    infer_shapes(model)
    return learn_subjects(model.graph, list(map(name_of, model.graph.outputs)), (), masks, runs)


def _runs(
    labelled: Iterable[tuple[Feed, Array | None]],
    streams: Sequence[Callable[[Feed], Outputs]],
    given: Labels | None,
    sampler: Sampler,
    draws: bool,
) -> Iterator[tuple[Call, Outputs, Outputs]]:
    """Both models in step, so that no batch is held but those of the sample."""
    for number, (feed, label) in enumerate(labelled):
        kind = sampler.add(feed)
        wanted, got = (call(feed | draw_for(number) if draws else feed) for call in streams)
        label = given.take(next(iter(wanted.values()))) if given else label
        yield Call(feed, label, kind), wanted, got
    if given:
        given.check_all_used()


def _inherit(config: QuantizerConfig, made_with: QuantizerConfig) -> None:
    """A result knows what its model needs in order to run."""
    config.custom_op_libraries = config.custom_op_libraries or made_with.custom_op_libraries
    config.target = made_with.target
    if config.state_links is None:
        config.state_links = made_with.state_links


def _check_interfaces(first: ir.Graph, second: ir.Graph) -> None:
    inputs = [
        {f"{s.name} ({s.dtype})" for s in without_defaults(specs_of(g.inputs))}
        for g in (first, second)
    ]
    outputs = [{name_of(value) for value in graph.outputs} for graph in (first, second)]
    for side, (ours, theirs) in (("inputs", inputs), ("outputs", outputs)):
        if ours != theirs:
            raise ModelError(
                f"The models' {side} differ: only the float model has {sorted(ours - theirs)}, and "
                f"only the INT8 model has {sorted(theirs - ours)}. They are matched by name, so "
                "pass two versions of one model."
            )


def _cost(size: int, latency: Latency, kernels: tuple[Kernel, ...]) -> ModelCost:
    shares = share_of("float", kernels), share_of("conversion", kernels)
    return ModelCost(size, latency.median_ms, latency.p95_ms, *shares, kernels)


def _fidelity(score: Score, divergence: float | None) -> OutputFidelity:
    tally = score.tally
    if not tally.is_float or score.noise is None:
        return OutputFidelity(None, tally.agreement, None, "")
    return OutputFidelity(
        tally.sqnr_db, tally.agreement, to_decibels(score.noise), score.part, divergence
    )


def _notes(
    links: Mapping[str, str],
    is_one_stream: bool,
    masks: Sequence[Mask],
    draws: bool,
    unfed: Sequence[str],
) -> Iterator[str]:
    if links:
        pairs = ", ".join(f"{output} -> {name}" for name, output in islice(links.items(), _NAMED))
        more = f" and {len(links) - _NAMED} more" * (len(links) > _NAMED)
        how = "as one stream" if is_one_stream else "in their sequences"
        yield f"The batches ran {how}, each model on its own state ({pairs}{more})."
    for mask in masks:
        yield f"Positions that {mask.name!r} marks as padding do not count."
    if draws:
        yield "Both models got the same random draws."
    if unfed:
        yield f"Not both models take {', '.join(unfed)}, so the data for that was left out."
