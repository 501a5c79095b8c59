"""Judges versions of a model by their outputs, against the float model on the same feeds."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..data.padding import Mask, Run
from ..data.sample import Sample
from ..graph.basics import Feed, name_of
from ..runtime.draws import draw_for, draws_numbers, with_fixed_draws
from ..runtime.drivers import Driver, Outputs, Parallel, Stream
from ..runtime.sessions import Opener, Session
from ..runtime.state_links import results_of
from .decisions import find_decisions, with_decisions_given, with_decisions_shown
from .fidelity import Fidelity, FidelityScorer, Subject
from .scoring import Call, score
from .subjects import LEARNING_FEEDS, learn_subjects
from .values import thinned


@dataclass(frozen=True)
class Exam:
    """Calls with the float model's answers. It can be pickled, to be taken in another process."""

    calls: list[Call]
    wanted: list[Outputs]
    driver: Driver
    subjects: Mapping[str, Subject]
    masks: Sequence[Mask]

    def fidelity(self, session: Session, extra: Feed | None = None) -> Fidelity:
        """`extra` holds inputs that only `session` has."""
        got = self.driver.run(session, [call.feed | (extra or {}) for call in self.calls])
        scorer = FidelityScorer(self.subjects, self.masks)
        score([scorer], zip(self.calls, self.wanted, got, strict=True))
        return scorer.fidelity()


class Evaluator:
    """It learns the outputs' parts from `sample`. Without `outputs`, all but the states matter.

    A streaming model runs on its own state, since error builds up there. The float model runs
    when its outputs are first needed, so that its session is not held through other stages.
    """

    def __init__(
        self,
        model: ir.Model,
        open_model: Opener,
        layers: Collection[str],
        outputs: Collection[str],
        sample: Sample,
        masks: Sequence[Mask],
        states: Mapping[str, str],
    ) -> None:
        self.open = open_model
        self.links = {} if sample.has_sequences else states  # the sample is then one stream
        self.decisions, self.draws = find_decisions(model, layers), draws_numbers(model)
        self._model, self._masks = model, masks
        # Tuning judges the same few samples many times.
        self._wanted: dict[Sample, list[Outputs]] = {}
        # And samples share feeds. Each stays beside its outputs, so that its ID stays its own.
        self._answers: dict[int, tuple[Feed, Outputs]] = {}
        self._sample = sample
        own = [name_of(value) for value in model.graph.outputs]
        self._results = outputs or results_of(model.graph, states)
        scores = [d.score_name(i) for d in self.decisions for i in d.scores]
        self._shown = [name for name in own if name in self._results] + scores

    @cached_property
    def _learned(self) -> tuple[dict[str, Subject], Feed]:
        """What to judge, and an example of each decision."""
        first = self._sample.spread(LEARNING_FEEDS)
        runs = zip(first.feeds, self._run_float(first), strict=True)
        graph = self._model.graph
        subjects = learn_subjects(graph, self._results, self.decisions, self._masks, runs)
        return subjects, self._decided(next(self._run_float(first.take([0]))))

    def session(self, model: ir.Model) -> Session:
        """For `fidelity`."""
        return self.open(self.aligned(model), 1)

    def aligned(self, model: ir.Model) -> ir.Model:
        """A version that takes the float model's draws and decisions."""
        return with_fixed_draws(with_decisions_given(model, self.decisions, self._learned[1]))

    def fidelity(self, session: Session, sample: Sample) -> Fidelity:
        return self.exam(sample).fidelity(session)

    def exam(self, sample: Sample) -> Exam:
        wanted = self.expect(sample)
        calls = [
            Call(feed | self._decided(results), kind=kind)
            for feed, results, kind in zip(self._feeds(sample), wanted, sample.kinds, strict=True)
        ]
        return Exam(calls, wanted, self._driver(), self._learned[0], self._masks)

    def exam_against(self, reference: ir.Model, sample: Sample) -> Exam:
        """With the answers of another float version, which has the same decisions and draws."""
        self.prepare(*self._wanted)
        other = copy(self)
        other._model, other._wanted, other._answers = reference, {}, {}
        return other.exam(sample)

    def expect(self, sample: Sample) -> list[Outputs]:
        if sample not in self._wanted:
            self._wanted[sample] = list(self._run_float(sample))
        return self._wanted[sample]

    def prepare(self, *samples: Sample) -> None:
        """Keep the float model's outputs for these alone, and free its session."""
        _ = self._learned
        self._wanted = {sample: self.expect(sample) for sample in samples}
        self._answers.clear()
        vars(self).pop("_float_session", None)

    @cached_property
    def _float_session(self) -> Session:
        return self.open(with_fixed_draws(with_decisions_shown(self._model, self.decisions)), 1)

    def _run_float(self, sample: Sample) -> Iterator[Outputs]:
        if self.links or self.draws or sample.has_sequences:
            yield from self._run_anew(self._feeds(sample))  # a call depends on its position
            return
        new = {id(feed): feed for feed in sample.feeds if id(feed) not in self._answers}
        runs = self._run_anew(list(new.values()))
        for feed in sample.feeds:
            if id(feed) not in self._answers:
                self._answers[id(feed)] = feed, next(runs)
            yield self._answers[id(feed)][1]

    def _run_anew(self, feeds: Sequence[Feed]) -> Iterator[Outputs]:
        driver = self._driver([decision.result_name for decision in self.decisions])
        return driver.run(self._float_session, feeds) if feeds else iter(())

    def _driver(self, results: Sequence[str] = ()) -> Driver:
        """It gives the decisions' `results` too."""
        stream = Stream([*self._shown, *results], self.links, partial(thinned, whole=results))
        return stream if self.links else Parallel(stream)

    def _feeds(self, sample: Sample) -> list[Feed]:
        return [feed | draw_for(i) if self.draws else feed for i, feed in enumerate(sample.feeds)]

    def _decided(self, results: Outputs) -> Feed:
        return {decision.result_name: results[decision.result_name] for decision in self.decisions}


def finite_feeds(sample: Sample, run: Run, or_all: bool = True) -> Sample:
    """Those that bring no NaN or infinity through to the outputs; `or_all`, if all do.

    No integer form can repeat a NaN, so one such feed would count against them all.
    """
    sound = [
        i
        for i, feed in enumerate(sample.feeds)
        if _all_finite(feed.values()) or _all_finite(run(feed).values())
    ]
    return sample if len(sound) == len(sample) or (or_all and not sound) else sample.take(sound)


def _all_finite(values: Iterable[Any]) -> bool:
    arrays = (value for value in values if isinstance(value, np.ndarray))
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
