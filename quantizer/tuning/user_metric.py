"""The user's own metric, which then decides what is accurate enough."""

import math

import onnx_ir as ir

from ..config.option_types import metric_score
from ..core.errors import ConfigError
from ..judge.judging import Judge
from ..planning import Problem


class UserMetric:
    def __init__(self, problem: Problem, judge: Judge) -> None:
        self._config, self._judge = problem.config, judge
        self._float_score = self._score(problem.model)
        if not math.isfinite(self._float_score):
            raise ConfigError(f"metric gives {self._float_score} for the float model. Check it.")

    def _score(self, model: ir.Model) -> float:
        assert self._config.metric is not None
        return metric_score(self._config.metric(self._judge.open(model, self._config.threads)))

    def scores(self, model: ir.Model) -> tuple[float, float]:
        return self._float_score, self._score(model)

    def allows(self, scores: tuple[float, float]) -> bool:
        return scores[0] - scores[1] <= (self._config.max_drop or 0)
