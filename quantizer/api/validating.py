"""The final check: a result against the user's own file, on batches that did not shape it."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from ..core.choices import Form
from ..core.errors import ConfigError, ModelError
from ..data.sample import Sample
from ..evaluation.evaluator import Evaluator, Exam
from ..evaluation.fidelity import Fidelity
from ..evaluation.scorers import SessionMetric
from ..graph.basics import name_of
from ..passes.pass_table import pass_of
from ..passes.prepare import normalize, runnable
from ..passes.source import Source, apply_steps
from ..plan import Plan
from ..planning import FloatGraph
from ..runtime.draws import draws_numbers
from ..search import Tuned, fall_back, safest_model

_METRIC_EXCESS = 1.5  # a metric does not say by how much the noise must fall


@dataclass(frozen=True)
class Outcome:
    """`score` is the user's metric. `excess` is the noise over the most that is allowed."""

    fidelity: Fidelity
    score: float | None
    excess: float
    integer_ops: set[str] | None

    @property
    def passed(self) -> bool:
        return self.excess <= 1


class Validator:
    """`original` is the user's file. `note` says so if another model had to stand in for it."""

    def __init__(
        self, original: Source, graph: FloatGraph, evaluator: Evaluator, sample: Sample
    ) -> None:
        self._graph, self._evaluator, self._sample, self.note = graph, evaluator, sample, ""
        try:
            self.reference = runnable(original.model)
            self._exam = self._exam_against(replace(original, model=self.reference))
        except ModelError:  # preparing cures some files, such as those of too new an opset
            steps = [s for s in graph.source.steps if pass_of(s).keep == "always"]
            self.reference = apply_steps(original, steps).model
            self._exam = evaluator.exam_against(self.reference, sample)
            self.note = (
                "The runtime cannot run your file as the check needs it, so fidelity and speed are "
                "against its prepared graph."
            )

    def _exam_against(self, original: Source) -> Exam:
        evaluator, model = self._evaluator, original.model
        if (
            evaluator.decisions or evaluator.draws
        ):  # which may hide in functions, or behind Constants
            defaults = self._graph.source.steps[:1]  # they stay inputs
            model = apply_steps(replace(original, model=model.clone()), defaults).model
            normalize(model, keep_opset=True)
        nodes = {name_of(node) for node in model.graph}
        if evaluator.draws != draws_numbers(model) or any(
            d.node not in nodes for d in evaluator.decisions
        ):
            raise ModelError("the file cannot share its draws or its decisions")
        return evaluator.exam_against(model, self._sample)

    @cached_property
    def float_score(self) -> float:
        """The user's metric of their own file, or 0 without one."""
        score = self._score(self.reference)
        if not math.isfinite(score):
            raise ConfigError(f"metric gives {score} for the float model. Check it.")
        return score

    def check(self, model: ir.Model, score: float | None = None) -> Outcome:
        """`score` spares running the user's metric again."""
        config, session = self._graph.config, self._evaluator.session(model)
        fidelity, ask = self._exam.fidelity(session), self._graph.target.runtime.integer_ops
        excess = 10 ** ((config.min_sqnr_db - fidelity.sqnr_db) / 10) if fidelity.worst else 0
        if config.metric is not None:
            score = self._score(model) if score is None else score
            excess = 0 if self.float_score - score <= (config.max_drop or 0) else _METRIC_EXCESS
        return Outcome(fidelity, score, excess, ask(session) if ask else None)

    def make_pass(self, tuned: Tuned) -> tuple[Tuned, Outcome]:
        """With safer forms where the result needs them; or as it is, if none would do."""
        outcomes = [self.check(tuned.model, tuned.score)]
        if outcomes[0].passed or not self.check(safest_model(self._graph, tuned)).passed:
            return tuned, outcomes[0]

        def excess_of(model: ir.Model) -> float:
            outcomes.append(self.check(model))
            return outcomes[-1].excess

        evaluator, sample = self._evaluator, self._sample
        return fall_back(
            self._graph, tuned, outcomes[0].excess, excess_of, evaluator, sample
        ), outcomes[-1]

    def _score(self, model: ir.Model) -> float:
        config = self._graph.config
        if config.metric is None:
            return 0.0
        return SessionMetric(config.metric).of(self._evaluator.open(model, config.threads))


def integer_layers(graph: FloatGraph, plan: Plan, outcome: Outcome) -> dict[str, bool] | None:
    """Whether each static layer ran on integers, if the runtime tells."""
    if outcome.integer_ops is None:
        return None
    # The runtime adds to a name as it rewrites the node, and names a last node after its output.
    found = {re.sub(r"(/WithoutBiases|_original)+$", "", name) for name in outcome.integer_ops}
    found |= outcome.integer_ops
    return {
        op.name: not found.isdisjoint([op.name, *map(name_of, graph.ops[op.name].outputs)])
        for op in plan.ops
        if op.weights and op.form is Form.STATIC
    }
