"""Times results against the user's own file."""

from functools import cached_property

import onnx_ir as ir

from ..core.choices import Form
from ..data.sample import Sample
from ..forms import emit
from ..passes.pass_table import pass_of
from ..planning import Problem, Ranges, plan_layer, plan_model
from ..runtime.clock import Clock, Timing
from ..runtime.sessions import Session


class Baseline:
    """`reference` is that file, as the check runs it."""

    def __init__(self, reference: ir.Model, problem: Problem, calls: Sample) -> None:
        self._reference, self._problem = reference, problem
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
        return self._clock.open(self._reference)
