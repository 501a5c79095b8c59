"""Scores both models, and bounds the drop from their differences on the same data."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import stdtrit

from ..core.errors import ConfigError
from ..data.feeds.naming import label_array
from ..graph.basics import Array
from ..runtime.drivers import Outputs
from ..runtime.sessions import Session
from .scoring import Call, Scorer

Metric = Callable[[Any], float] | Callable[[list[Any], Any], float]

_Z = 1.959964  # 95% of a normal distribution lies within so many deviations
_NOT_FINITE = "There is no accuracy, because the metric returned NaN or infinity."


@dataclass(frozen=True)
class Accuracy:
    """Holds both models' scores on labelled data.

    `drop` is the float score less the INT8 one, and `interval` its paired 95% interval.
    `count` is the number of labels, or of batches, that the interval comes from.
    """

    name: str
    float_score: float
    int8_score: float
    drop: float
    interval: tuple[float, float] | None = None
    count: int | None = None


_Scored = tuple[Accuracy | None, str | None]  # with a note on whatever is absent


class AccuracyScorer(Scorer, Protocol):
    def verdict(self, sessions: Sequence[Session]) -> _Scored: ...


class TopOne:
    """Scores the share of labels that the first output's argmax hits. Negative ones are padding."""

    def __init__(self) -> None:
        self._count = self._right = self._lost = self._gained = self._unlabelled = 0
        self._fault: str | None = None

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None:
        if call.label is None:
            self._unlabelled += 1
            return
        labels = label_array(call.label)
        firsts = [next(iter(outputs.values())) for outputs in (wanted, got)]
        self._fault = self._fault or _fault(labels, firsts[0]) or _fault(labels, firsts[1])
        if self._fault or labels is None:
            return
        real = labels.ravel() >= 0
        before, after = ((_classes(o).ravel() == labels.ravel())[real] for o in firsts)
        self._count += len(before)
        self._right += int(before.sum())
        self._lost += int((before & ~after).sum())
        self._gained += int((after & ~before).sum())

    def verdict(self, sessions: Sequence[Session]) -> _Scored:
        if self._fault:
            note = f"There is no top-1 accuracy, because {self._fault}. A metric can score it."
            return None, note
        if not (count := self._count):
            return None, "There is no accuracy, because there are no labels and no metric."
        net = self._lost - self._gained
        scores = self._right / count, (self._right - net) / count
        note = f"Top-1 leaves out the batches without labels: {self._unlabelled}."
        accuracy = Accuracy("top-1", *scores, net / count, self._interval(), count)
        return accuracy, note if self._unlabelled else None

    def _interval(self) -> tuple[float, float]:
        """Return Bonett and Price's interval, which stays wide when the models agree."""
        count = self._count + 2
        lost, gained = (self._lost + 1) / count, (self._gained + 1) / count
        margin = _Z * math.sqrt((lost + gained - (lost - gained) ** 2) / count)
        return max(lost - gained - margin, -1.0), min(lost - gained + margin, 1.0)


def _classes(output: Array) -> Array:
    return np.asarray(output.argmax(-1)) if output.dtype.kind == "f" else output


def _fault(labels: Array | None, output: Any) -> str | None:
    """Return why these labels are no class indices for this output."""
    if labels is None or labels.dtype.kind not in "iu":
        return "the labels are not integers"
    kind = output.dtype.kind if isinstance(output, np.ndarray) else "O"
    has_scores = kind == "f" and output.ndim and output.shape[-1] > 1
    if not (has_scores or kind in "iu"):
        return "the first output holds neither classes nor a score for each class"
    if np.squeeze(labels).shape != np.squeeze(_classes(output)).shape:
        shapes = list(labels.shape), list(output.shape)
        return f"labels of shape {shapes[0]} do not fit the first output's {shapes[1]}"
    if has_scores and labels.size and labels.max() >= output.shape[-1]:
        return f"a label is beyond the first output's {output.shape[-1]} classes"
    return None


class BatchMetric:
    """Averages the user's score over the batches."""

    def __init__(self, metric: Callable[..., Any]) -> None:
        self._metric = metric
        self._scores: list[list[float]] = []

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None:
        self._scores.append(
            [_number(self._metric([*outputs.values()], call.label)) for outputs in (wanted, got)]
        )

    def verdict(self, sessions: Sequence[Session]) -> _Scored:
        scores = np.array(self._scores)
        if not np.isfinite(scores).all():
            return None, _NOT_FINITE
        count, drops = len(scores), scores[:, 0] - scores[:, 1]
        before, after, drop = map(float, (*scores.mean(0), drops.mean()))
        if count < 2:
            note = "The drop has no interval, because that takes at least two batches."
            return Accuracy("metric", before, after, drop, None, count), note
        margin = float(stdtrit(count - 1, 0.975) * drops.std(ddof=1) / math.sqrt(count))
        if not drops.any():
            # So many batches could differ and yet all be missed, each by the range of the scores.
            margin = (1 - 0.05 ** (1 / count)) * float(np.ptp(scores) or abs(before) or 1)
        return Accuracy("metric", before, after, drop, (drop - margin, drop + margin), count), None


class SessionMetric:
    """Takes the user's score of a whole session, on data of its own."""

    def __init__(self, metric: Callable[..., Any]) -> None:
        self._metric = metric

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None:
        """The batches play no part in this score."""

    def of(self, session: Session) -> float:
        return _number(self._metric(session))

    def verdict(self, sessions: Sequence[Session]) -> _Scored:
        before, after = map(self.of, sessions)
        if not math.isfinite(before - after):
            return None, _NOT_FINITE
        note = (
            "The drop has no interval, because a metric of a session gives one number for each "
            "model. A metric(outputs, label) of each batch gets one."
        )
        return Accuracy("metric", before, after, before - after), note


# The first row whose test accepts the user's `metric` makes the scorer.
ACCURACY_SCORERS: list[tuple[Callable[[Any], bool], Callable[[Any], AccuracyScorer]]] = [
    (lambda metric: metric is None, lambda _: TopOne()),
    (lambda metric: _takes(metric, 1), SessionMetric),
    (lambda metric: _takes(metric, 2), BatchMetric),
]


def choose_scorer(metric: Metric | None) -> AccuracyScorer:
    for accepts, make in ACCURACY_SCORERS:
        if accepts(metric):
            return make(metric)
    raise ConfigError("metric must be a function of (session), or of (outputs, label).")


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        pass
    return True


def _number(score: Any) -> float:
    """Check that the user's metric returned a number."""
    try:
        return float(score)
    except (TypeError, ValueError):
        raise ConfigError(f"metric must return one number, not a {type(score).__name__}.") from None
