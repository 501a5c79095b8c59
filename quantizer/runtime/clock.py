"""Times two sessions in turn, so that neither the machine's load nor its changes move the ratio."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from time import perf_counter, thread_time

import numpy as np

from ..data.sample import Sample
from ..graph.basics import Array, Feed
from .sessions import Session, core_count, run

_TURN_SECONDS = 0.004
_FEWEST_TURNS = 4
_SHORT_ROUNDS = 7
_MOST_ATTEMPTS = 4
_SLOW_ROUND = 0.25  # seconds; such long calls even out the load by themselves
_CLEAR = 1.04  # two halves of the turns agree within this
_FAR = 1.1  # from a tie, so that the first turns settle it
_QUANTILE = 25  # disturbances only ever add time
_FINEST_TICK = 1e-4


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p95_ms: float


@dataclass(frozen=True)
class KindTiming:
    """One kind of call. `inputs` tells it from the others, and `share` is that of all calls."""

    inputs: str
    share: float
    float_ms: float
    speedup: float


@dataclass(frozen=True)
class Timing:
    """`speedup` is the baseline's time over the other's, for the data's mix of calls."""

    baseline: Latency
    other: Latency
    speedup: float
    is_clear: bool = True
    kinds: tuple[KindTiming, ...] = ()

    @property
    def doubt(self) -> str:
        """A note for the user, or "" if the answer is clear."""
        return "The machine's load kept changing, so the speed is uncertain." * (not self.is_clear)


def time_in_turn(
    sessions: Sequence[Session], calls: Sample, threads: int, seconds: float, hurry: bool = False
) -> Timing:
    """Goes on for longer while the answer is unclear.

    In a `hurry`, slow calls get fewer turns, and one stands for all of its shapes.
    """
    clock = _cpu_clock(sessions, threads)
    distinct = calls.distinct()
    round_time = _warm_up(sessions, distinct.feeds, threads)
    if hurry and round_time * len(calls) / len(distinct) > seconds:
        calls = distinct
    is_slow = hurry and round_time > _SLOW_ROUND
    rounds: list[list[list[float]]] = []  # [round, feed, session]
    latencies: list[list[list[float]]] = [[[] for _ in calls.feeds] for _ in sessions]
    fewest = 2 if is_slow else max(-(-_FEWEST_TURNS // len(calls)), 2)
    for attempt in range(1, (2 if is_slow else _MOST_ATTEMPTS) + 1):
        deadline = perf_counter() + seconds
        while len(rounds) < attempt * fewest or perf_counter() < deadline:
            rounds.append(
                [
                    [
                        _turn(s, feed, clock, own[i])
                        for s, own in zip(sessions, latencies, strict=True)
                    ]
                    for i, feed in enumerate(calls.feeds)
                ]
            )
        times = np.array(rounds)
        halves = [_speedup(half, calls.weights) for half in np.array_split(times, 2)]
        is_clear = max(halves) < _CLEAR * min(halves)
        is_close = min(halves) < _FAR and max(halves) > 1 / _FAR
        if is_clear and not (is_close and len(rounds) * len(calls) < _FEWEST_TURNS):
            break
    first, second = (_latency(own, calls.weights) for own in latencies)
    return Timing(first, second, _speedup(times, calls.weights), is_clear, _by_kind(times, calls))


def _warm_up(sessions: Sequence[Session], feeds: Sequence[Feed], threads: int) -> float:
    """A first run plans the memory, and a second takes it. Returns the seconds of a round."""

    def twice(session: Session) -> float:
        for _ in range(2):
            start = perf_counter()
            for feed in feeds:
                run(session, feed)
        return perf_counter() - start

    with ThreadPoolExecutor(max(core_count() // threads, 1)) as pool:
        return sum(pool.map(twice, sessions))


def time_each(sessions: Sequence[Session], feeds: Sequence[Feed], threads: int) -> Array:
    """The seconds that each session takes for its own feed, from a few short turns."""
    clock, calls = _cpu_clock(sessions, threads), list(zip(sessions, feeds, strict=True))
    for session, feed in 2 * calls:
        run(session, feed)
    times = [[_turn(*call, clock, []) for call in calls] for _ in range(_SHORT_ROUNDS)]
    return np.asarray(np.percentile(times, _QUANTILE, axis=0))


def _cpu_clock(sessions: Sequence[Session], threads: int) -> Callable[[], float] | None:
    """On one thread, onnxruntime works in ours, whose CPU time leaves out other processes."""
    is_ours = not any(hasattr(session, "works_in_other_threads") for session in sessions)
    return thread_time if threads == 1 and is_ours and _has_fine_cpu_clock() else None


def _turn(
    session: Session, feed: Feed, clock: Callable[[], float] | None, latencies: list[float]
) -> float:
    """The time of one call. It adds the wall time of each to `latencies`."""
    start, stamps = clock() if clock else 0, [perf_counter()]
    while stamps[-1] - stamps[0] < _TURN_SECONDS:
        run(session, feed)
        stamps.append(perf_counter())
    used = clock() - start if clock else np.inf
    calls = np.diff(stamps)
    latencies.extend(calls)
    return float(min(used / len(calls), np.median(calls)))


def _speedup(times: Array, weights: Sequence[float]) -> float:
    """Each call's ratio comes from turns side by side, and its weight from its quicker turns."""
    baseline = np.percentile(times[..., 0], _QUANTILE, axis=0) * weights
    ratios = np.median(times[..., 1] / times[..., 0], axis=0)
    return float(baseline.sum() / (baseline @ ratios))


def _by_kind(times: Array, calls: Sample) -> tuple[KindTiming, ...]:
    found = []
    for kind, inputs in calls.describe_kinds().items():
        own = np.equal(calls.kinds, kind)
        weights = np.array(calls.weights)[own]
        usual = np.percentile(times[:, own, 0], _QUANTILE, axis=0).mean()
        speedup = _speedup(times[:, own], weights.tolist())
        found.append(KindTiming(inputs, float(weights.sum()), 1000 * float(usual), speedup))
    return tuple(found)


def _latency(by_feed: Sequence[Sequence[float]], weights: Sequence[float]) -> Latency:
    shares = [np.full(len(own), w / len(own)) for own, w in zip(by_feed, weights, strict=True)]
    quantiles = np.percentile(
        np.concatenate(by_feed), [50, 95], weights=np.concatenate(shares), method="inverted_cdf"
    )
    return Latency(*(1000 * quantiles).tolist())


@cache
def _has_fine_cpu_clock() -> bool:
    """On Windows and in some sandboxes, it moves only every 10 ms or so."""
    start = now = thread_time()
    while now == start:
        now = thread_time()
    return now - start < _FINEST_TICK
