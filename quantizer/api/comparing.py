"""Runs two models, as they are, over the same batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.atomic import PathLike
from ..core.errors import ConfigError, DataError, ModelError
from ..core.graphs import Array, Feed, name_of
from ..core.loading import ModelSource, load_model, model_size
from ..core.progress import Progress, track
from ..data.feeds import count_feeds, read_labelled
from ..data.feeds.specs import specs_of
from ..data.labels import Labels
from ..data.sample import Sample, spread
from ..judge.scorers import Metric, choose_scorer
from ..judge.scoring import Call, score
from ..judge.sqnr import Sqnr, Tally
from ..report.comparison import Comparison, ModelCost, OutputFidelity
from ..runtime.clock import Latency, time_in_turn
from ..runtime.cpu import describe_cpu
from ..runtime.drivers import Outputs, Stream
from ..runtime.kernels import Kernel, measure_kernels, share_of, why_slower
from ..runtime.sessions import open_session, run, session_options
from ..runtime.state_links import check_links, find_links
from .result import QuantizedModel

_TIMING_SECONDS = 1.0
_TIMING_FEEDS, _PROFILING_FEEDS = 16, 3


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
) -> Comparison:
    """Measure any two models with the same inputs and outputs. The batches are read once.

    Accuracy is top-1 against the labels, unless there is a `metric(session)` or a
    `metric(outputs, label)`. `batch_size` cuts whole arrays into batches. The other arguments
    mean what the options of the same names do: `state_links={}` feeds the batches as they are.
    """
    sources = (float_model, int8_model)
    scorer = choose_scorer(metric)
    config = QuantizerConfig(threads=threads, progress=progress)
    config.set("state_links", state_links)
    config.set("custom_op_libraries", custom_op_libraries)
    try:
        config.warmup_batch_size = batch_size
    except ConfigError as error:
        raise ConfigError(str(error).removeprefix("warmup_")) from None
    for result in sources:
        if isinstance(result, QuantizedModel):
            _inherit(config, result._findings.problem.config)
    plain = [s.model if isinstance(s, QuantizedModel) else s for s in sources]
    models = [load_model(source) for source in plain]
    _check_interfaces(*(model.graph for model in models))
    graph = models[0].graph
    check_links(graph, config.state_links or {})
    options = partial(session_options, threads=threads, libraries=config.custom_op_libraries)
    sessions = [open_session(model, options()) for model in models]

    total = count_feeds(batches, graph.inputs, batch_size)
    labelled = track(read_labelled(batches, graph.inputs, batch_size), "compare", progress, total)
    first = next(labelled, None)
    if first is None:
        raise DataError("There are no batches to compare the models on. Pass at least one.")
    links = config.state_links
    if links is None:
        links = find_links(graph, first[0], run(sessions[0], first[0]))
    driver = Stream([name_of(value) for value in graph.outputs], links)
    sqnr, sample = Sqnr(), Sample(_TIMING_FEEDS)
    given = None if labels is None else Labels(labels, total)
    score(
        [sqnr, scorer],
        _runs(chain([first], labelled), [*map(driver.start, sessions)], given, sample),
    )
    accuracy, note = scorer.verdict(sessions)

    timing = time_in_turn(sessions[0], sessions[1], sample.feeds, _TIMING_SECONDS)
    sessions.clear()  # profiling opens its own
    profiled = spread(sample.feeds, _PROFILING_FEEDS)
    kernels = [measure_kernels(model, options(), profiled) for model in models]
    sizes = map(model_size, models)
    before, after = map(_cost, sizes, (timing.baseline, timing.other), kernels)
    return Comparison(
        accuracy=accuracy,
        outputs={name: _fidelity(tally) for name, tally in sqnr.tallies.items()},
        float_model=before,
        int8_model=after,
        speedup=timing.speedup,
        size_ratio=before.size_bytes / after.size_bytes,
        why_slower=why_slower(timing, *kernels),
        batches=sample.seen,
        state_links=links,
        threads=config.threads,
        cpu=describe_cpu(),
        notes=tuple(filter(None, (note, _stream_note(links)))),
    )


def _runs(
    labelled: Iterable[tuple[Feed, Array | None]],
    streams: Sequence[Callable[[Feed], Outputs]],
    given: Labels | None,
    sample: Sample,
) -> Iterator[tuple[Call, Outputs, Outputs]]:
    """Both models in step, so that no batch is held but those of `sample`."""
    for feed, label in labelled:
        sample.add(feed)
        wanted, got = (call(feed) for call in streams)
        yield Call(feed, given.take(next(iter(wanted.values()))) if given else label), wanted, got
    if given:
        given.check_all_used()


def _inherit(config: QuantizerConfig, made_with: QuantizerConfig) -> None:
    """A result knows what its model needs in order to run."""
    config.custom_op_libraries = config.custom_op_libraries or made_with.custom_op_libraries
    if config.state_links is None:
        config.state_links = made_with.state_links


def _check_interfaces(first: ir.Graph, second: ir.Graph) -> None:
    inputs = [{f"{s.name} ({s.dtype})" for s in specs_of(g.inputs)} for g in (first, second)]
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


def _fidelity(tally: Tally) -> OutputFidelity:
    return OutputFidelity(tally.sqnr_db if tally.is_float else None, tally.agreement)


def _stream_note(links: Mapping[str, str] | None) -> str | None:
    if not links:
        return None
    pairs = ", ".join(f"{output} -> {name}" for name, output in links.items())
    return f"The batches ran as one stream, each model on its own state ({pairs})."
