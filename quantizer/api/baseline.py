"""Times results against the user's own file."""

from functools import cached_property

import onnx_ir as ir

from ..core.choices import Form
from ..data.sample import Sample
from ..evaluation.target_runtime import opener_for
from ..forms import emit
from ..passes.pass_table import pass_of
from ..planning import FloatGraph, Ranges, plan_layer, plan_model
from ..runtime.clock import Clock, Timing
from ..runtime.sessions import Session


class Baseline:
    """`reference` is that file, as the check runs it."""

    def __init__(self, reference: ir.Model, graph: FloatGraph, calls: Sample) -> None:
        self._reference, self._graph = reference, graph
        self._clock = Clock(opener_for(graph.config), calls, graph.config.threads)

    def time(self, model: ir.Model) -> Timing:
        return self._clock.time_sessions(self._session, self._clock.open(model))

    @cached_property
    def float_speedup(self) -> float | None:
        graph = self._graph
        if all(s.refusal or pass_of(s).keep in ("always", "if_better") for s in graph.source.steps):
            return None
        floats = {op.name: plan_layer(graph, op, Form.FLOAT, "") for op in graph.choosers}
        plan = plan_model(graph, Ranges({}, graph.config.percentile), floats)
        return self.time(emit(graph.model, plan)).speedup

    @cached_property
    def _session(self) -> Session:
        return self._clock.open(self._reference)
