"""Times sessions in turn, so that a change in the machine's load hits them alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ..core.graphs import Feed
from .sessions import Session, run

_TURN_SECONDS = 0.005
_FEWEST_TURNS = 5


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
