"""Runs two models, as they are, over the same batches; then times and profiles them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, tee
from typing import Any, NamedTuple

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.errors import DataError
from ..core.progress import track
from ..data.feeds import count_feeds, fit_feed, read_labelled
from ..data.labels import Labels
from ..data.padding import Mask, find_masks
from ..data.sample import Sampler
from ..data.sequences import links_of
from ..graph.basics import Array, Feed, is_constant, name_of
from ..graph.shapes import infer_shapes
from ..runtime.branches import Branches
from ..runtime.clock import Timing, time_in_turn
from ..runtime.draws import draw_for, draws_numbers, with_fixed_draws
from ..runtime.drivers import Outputs, Stream
from ..runtime.kernels import Kernel
from ..runtime.sessions import Session
from ..runtime.state_links import EVIDENCE_FEEDS, in_sequences, settle_links
from .fidelity import Fidelity, FidelityScorer, Subject
from .next_token import Divergence, next_token_outputs
from .scorers import Accuracy, AccuracyScorer
from .scoring import Call, Scorer, score
from .subjects import learn_subjects
from .target_runtime import kernels_of, opener_for

_TIMING_FEEDS = 16
_NAMED = 4  # state links


class Scored(NamedTuple):
    """Holds what the one pass over the batches found."""

    fidelity: Fidelity
    divergences: dict[str, float]
    sampler: Sampler
    links: dict[str, str]
    notes: list[str]


class SideBySide(NamedTuple):
    """Holds all that was measured. `note` is about the accuracy."""

    scored: Scored
    accuracy: Accuracy | None
    note: str | None
    timing: Timing
    kernels: list[tuple[Kernel, ...]]


def run_side_by_side(
    models: Sequence[ir.Model],
    batches: Any,
    labels: Any,
    scorer: AccuracyScorer,
    config: QuantizerConfig,
    seconds: float,
) -> SideBySide:
    """Score the second model against the first, and times both for about so many `seconds`."""
    opener, threads = opener_for(config), config.threads
    sessions = [opener(with_fixed_draws(model), threads) for model in models]
    scored = _score(models, sessions, batches, labels, scorer, config)
    if any(map(draws_numbers, models)):
        sessions[:] = [opener(model, threads) for model in models]
    accuracy, note = scorer.verdict(sessions)
    timing = time_in_turn(sessions, scored.sampler.timed(_TIMING_FEEDS), threads, seconds)
    sessions.clear()  # profiling opens its own
    kernels = [kernels_of(config, model, scored.sampler.timed()) for model in models]
    return SideBySide(scored, accuracy, note, timing, kernels)


def _score(
    models: Sequence[ir.Model],
    sessions: Sequence[Session],
    batches: Any,
    labels: Any,
    scorer: Scorer,
    config: QuantizerConfig,
) -> Scored:
    """Make the one pass over the batches."""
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
    divergence = Divergence(next_token_outputs(models[0], links), masks)
    sampler = Sampler(_TIMING_FEEDS, Branches(models[0], opener_for(config)))
    given = None if labels is None else Labels(labels, total)
    calls = ((feed, label) for feed, _, label in chain(first, fitted))
    runs = _runs(calls, [*map(driver.start, sessions)], given, sampler, draws)
    learned_from: deque[tuple[Call, Outputs, Outputs]] = deque()

    def examples() -> Iterator[tuple[Feed, Outputs]]:
        for call, wanted, got in islice(runs, len(first)):
            learned_from.append((call, wanted, got))
            yield call.feed, wanted

    judged = FidelityScorer(_subjects(models[0], masks, examples()), masks)
    again = (learned_from.popleft() for _ in range(len(learned_from)))
    score([judged, divergence, scorer], chain(again, runs))
    unfed = sorted(first[0][1].keys() - feeds[0].keys())
    notes = list(_notes(links, bool(driver.links), masks, draws, unfed))
    return Scored(judged.fidelity(), divergence.means(), sampler, links, notes)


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
    """Run both models in step, so that no batch is held but those of the sample."""
    for number, (feed, label) in enumerate(labelled):
        kind = sampler.add(feed)
        wanted, got = (call(feed | draw_for(number) if draws else feed) for call in streams)
        label = given.take(next(iter(wanted.values()))) if given else label
        yield Call(feed, label, kind), wanted, got
    if given:
        given.check_all_used()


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
