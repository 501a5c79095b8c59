"""Times results against the user's own file."""

from collections.abc import Callable
from functools import cached_property

import onnx_ir as ir

from ..core.choices import Form
from ..core.errors import ModelError
from ..data.sample import Sample
from ..forms import emit
from ..passes.pass_table import pass_of
from ..passes.source import Source, apply_steps
from ..planning import Problem, Ranges, plan_layer, plan_model
from ..runtime.clock import Clock, Timing
from ..runtime.sessions import Session


class Baseline:
    """`original` is that file, before any pass. `note` takes what the user must know."""

    def __init__(
        self, original: Source, problem: Problem, calls: Sample, note: Callable[[str], None]
    ) -> None:
        self._original, self._problem, self._note = original, problem, note
        self._clock = Clock(problem.opener, calls, problem.config.threads)

    def time(self, model: ir.Model) -> Timing:
        return self._clock.time_sessions(self._session, self._clock.open(model))

    @cached_property
    def float_speedup(self) -> float | None:
        problem = self._problem
        if all(
            s.refusal or pass_of(s).keep in ("always", "if_better") for s in problem.source.steps
        ):
            return None
        floats = {op.name: plan_layer(problem, op, Form.FLOAT, "") for op in problem.choosers}
        plan = plan_model(problem, Ranges({}, problem.config.percentile), floats)
        return self.time(emit(problem.model, plan)).speedup

    @cached_property
    def _session(self) -> Session:
        try:
            return self._clock.open(self._original.model)
        except ModelError:  # preparing cures some files, such as those of too new an opset
            self._note(
                "The runtime cannot load your file, so the speed is against its prepared graph."
            )
            steps = [s for s in self._problem.source.steps if pass_of(s).keep == "always"]
            return self._clock.open(apply_steps(self._original, steps).model)
