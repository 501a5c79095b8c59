"""Runs two models, as they are, over the same batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import onnx
import onnx_ir as ir

from ..config.options import Progress, QuantizerConfig
from ..core.atomic import PathLike
from ..core.errors import ConfigError, DataError, ModelError
from ..core.graphs import Array, Feed, name_of
from ..core.loading import ModelSource, file_size, load_model
from ..core.progress import track
from ..data.feeds import count_feeds, read_labelled
from ..data.feeds.specs import specs_of
from ..data.labels import Labels
from ..data.padding import find_masks
from ..data.sample import Sample, spread
from ..judge.judging import Stream
from ..judge.scorers import Metric, Scorer, choose_scorer
from ..judge.sqnr import Tally
from ..report.comparison import Comparison, ModelCost, OutputFidelity
from ..runtime.clock import Latency, time_in_turn
from ..runtime.cpu import describe_cpu
from ..runtime.drivers import check_links, find_links
from ..runtime.kernels import Kernel, measure_kernels, share_of, why_slower
from ..runtime.sessions import Session, open_session, run, session_options, weight_bytes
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
    walk, sample = _Walk(graph, sessions, config.state_links), Sample(_TIMING_FEEDS)
    given = None if labels is None else Labels(labels, total)
    for _ in sample.watch(walk.score(labelled, scorer, given)):
        pass
    if not sample.feeds:
        raise DataError("There are no batches to compare the models on. Pass at least one.")
    accuracy, note = scorer.verdict(sessions)

    timing = time_in_turn(sessions[0], sessions[1], sample.feeds, _TIMING_SECONDS)
    sessions.clear()  # profiling opens its own
    profiled = spread(sample.feeds, _PROFILING_FEEDS)
    kernels = [measure_kernels(model, options(), profiled) for model in models]
    sizes = list(map(_size, plain, models))
    before, after = map(_cost, sizes, (timing.baseline, timing.other), kernels)
    return Comparison(
        accuracy=accuracy,
        outputs={name: _fidelity(tally) for name, tally in walk.tallies.items()},
        float_model=before,
        int8_model=after,
        speedup=timing.speedup,
        size_ratio=before.size_bytes / after.size_bytes,
        why_slower=why_slower(timing, *kernels),
        batches=sample.seen,
        state_links=walk.links or {},
        threads=config.threads,
        cpu=describe_cpu(),
        notes=tuple(filter(None, (note, _stream_note(walk.links)))),
    )


class _Walk:
    """One pass over the batches, which keeps only running sums."""

    def __init__(
        self, graph: ir.Graph, sessions: Sequence[Session], links: dict[str, str] | None
    ) -> None:
        self._graph, self._sessions = graph, sessions
        self.links = links
        self.tallies = {name_of(value): Tally() for value in graph.outputs}

    def score(
        self, labelled: Iterable[tuple[Feed, Array | None]], scorer: Scorer, given: Labels | None
    ) -> Iterator[Feed]:
        """Pass each feed on, once both models have run it."""
        names = [name_of(value) for value in self._graph.outputs]
        streams: list[Stream] = []
        for feed, label in labelled:
            if self.links is None:
                self.links = find_links(self._graph, feed, run(self._sessions[0], feed))
            streams = streams or [Stream(session, names, self.links) for session in self._sessions]
            wanted, got = (stream.step(feed) for stream in streams)
            masks = find_masks(feed)
            for name, want, have in zip(names, wanted, got, strict=True):
                self.tallies[name].add(want, have, masks)
            scorer.add(wanted, got, given.take(wanted[0]) if given else label)
            yield feed
        if given and streams:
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


def _size(source: ModelSource, model: ir.Model) -> int:
    weights = weight_bytes(model)
    cannot_serialize = isinstance(source, onnx.ModelProto) and weights >= 1 << 31
    return weights if cannot_serialize else file_size(source)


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
