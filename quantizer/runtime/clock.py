"""Times sessions in turn, so that a change in the machine's load hits them alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import onnx_ir as ir

from ..core.graphs import Feed
from ..data.sample import spread
from .sessions import Session, run
from .targets import Opener

_TURN_SECONDS = 0.005
_FEWEST_TURNS = 5
_FEEDS, _SECONDS = 3, 0.3


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p95_ms: float


@dataclass(frozen=True)
class Timing:
    """`speedup` is the median, over the turns, of the baseline's time over the other's."""

    baseline: Latency
    other: Latency
    speedup: float


class Clock:
    """Times models on a few feeds."""

    def __init__(self, open_model: Opener, feeds: Sequence[Feed], threads: int) -> None:
        self._open, self._feeds, self._threads = open_model, spread(feeds, _FEEDS), threads

    def speedup(self, baseline: ir.Model, other: ir.Model) -> float:
        first, second = (self._open(model, self._threads) for model in (baseline, other))
        return time_in_turn(first, second, self._feeds, _SECONDS).speedup


def time_in_turn(
    baseline: Session, other: Session, feeds: Sequence[Feed], seconds: float
) -> Timing:
    for session in (baseline, other):
        for _ in range(2):  # the first runs plan the memory
            run(session, feeds[0])
    turns: list[tuple[list[float], list[float]]] = []
    deadline = perf_counter() + seconds
    while len(turns) < _FEWEST_TURNS or perf_counter() < deadline:
        feed = feeds[len(turns) % len(feeds)]
        turns.append((_turn(baseline, feed), _turn(other, feed)))
    latencies = [np.percentile(np.concatenate(side), [50, 95]) for side in zip(*turns, strict=True)]
    first, second = (Latency(*(1000 * values).tolist()) for values in latencies)
    return Timing(first, second, float(np.median([np.median(a) / np.median(b) for a, b in turns])))


def _turn(session: Session, feed: Feed) -> list[float]:
    stamps = [perf_counter()]
    while stamps[-1] - stamps[0] < _TURN_SECONDS:
        run(session, feed)
        stamps.append(perf_counter())
    return list(np.diff(stamps))
