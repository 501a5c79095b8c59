"""Judges an INT8 file against its float model, on plain onnxruntime.

To judge one file:

    judge = Judge(Workload("workloads/resnet18"))
    print(judge.accuracy("int8.onnx"), judge.speed("int8.onnx"), judge.size("int8.onnx"))
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from .feeds import Feed
from .scores import Outputs
from .workloads import Workload

SESSION_PAIRS = 3
SECONDS_PER_PAIR = 1.0
SECONDS_PER_TURN = 0.02
FEWEST_TURNS = 3


class Accuracy(NamedTuple):
    """Metrics and agreement are percentages. Without a metric, the first three are None."""

    float_metric: float | None
    metric: float | None
    drop: float | None
    agreement: float
    sqnr_db: float


class Timing(NamedTuple):
    speedup: float
    baseline_ms: float
    latency_ms: float


class Judge:
    """Judges any number of files on one workload, with a single pass of the float model."""

    def __init__(self, workload: Workload, seconds_per_pair: float = SECONDS_PER_PAIR) -> None:
        self.workload = workload
        self.seconds_per_pair = seconds_per_pair

    def accuracy(self, model: str | Path) -> Accuracy:
        wanted, got = self._float_outputs, self._outputs(model)
        fidelity = agreement(wanted, got), sqnr_db(wanted, got)
        score, labels = self.workload.task.score, self.workload.labels
        if score is None or labels is None:
            return Accuracy(None, None, None, *fidelity)
        before, after = score(wanted, labels), score(got, labels)
        return Accuracy(before, after, before - after, *fidelity)

    def speed(self, model: str | Path, baseline: str | Path | None = None) -> Timing:
        """Speed against `baseline`, which is the float model unless given."""
        feed = self.workload.feeds[0]
        return time_in_turn(baseline or self.workload.model, model, feed, self.seconds_per_pair)

    def size(self, model: str | Path) -> float:
        return Path(model).stat().st_size / self.workload.model.stat().st_size

    @cached_property
    def _float_outputs(self) -> Outputs:
        return self._outputs(self.workload.model)

    def _outputs(self, model: str | Path) -> Outputs:
        return first_outputs(model, self.workload.feeds, self.workload.task.state)


def open_session(model: str | Path, threads: int = 1) -> ort.InferenceSession:
    """With the default graph optimizations."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle session's threads would spin on the cores of the one being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    return ort.InferenceSession(str(model), options, ["CPUExecutionProvider"])


def first_outputs(
    model: str | Path, feeds: list[Feed], state: dict[str, int] | None = None
) -> Outputs:
    return session_outputs(open_session(model), feeds, state or {})


def session_outputs(
    session: ort.InferenceSession, feeds: list[Feed], state: dict[str, int]
) -> Outputs:
    """The first output for each feed, using every core.

    A streaming model carries its own `state`, since the float model's, which the feeds hold,
    would hide error that builds up.
    """

    def run_stream(stream: list[Feed]) -> Outputs:
        firsts, carried = [], {}
        for feed in stream:
            results = session.run(None, feed | carried)
            carried = {name: results[index] for name, index in state.items()}
            firsts.append(results[0])
        return firsts

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        streams = pool.map(run_stream, _split_streams(feeds, state))
        return [output for stream in streams for output in stream]


def agreement(wanted: Outputs, got: Outputs) -> float:
    """How often the argmax over the last axis is the same, in percent."""
    same = [np.ravel(a.argmax(-1) == b.argmax(-1)) for a, b in zip(wanted, got, strict=True)]
    return 100 * float(np.concatenate(same).mean())


def sqnr_db(wanted: Outputs, got: Outputs) -> float:
    """Signal energy over error energy, each summed over all feeds; infinite without error."""
    signal = sum(np.sum(a.astype(float) ** 2) for a in wanted)
    error = sum(np.sum((a.astype(float) - b) ** 2) for a, b in zip(wanted, got, strict=True))
    return float(10 * np.log10(signal / error)) if error else float("inf")


def time_in_turn(
    baseline: str | Path,
    model: str | Path,
    feed: Feed,
    seconds_per_pair: float = SECONDS_PER_PAIR,
    threads: int = 1,
    opener: Callable[[str | Path, int], Any] = open_session,
) -> Timing:
    """The median over fresh pairs of sessions: where its memory lands can bias any one session."""
    pairs = [
        _time_pair([opener(each, threads) for each in (baseline, model)], feed, seconds_per_pair)
        for _ in range(SESSION_PAIRS)
    ]
    return Timing(*map(median, zip(*pairs, strict=True)))


def _split_streams(feeds: list[Feed], state: dict[str, int]) -> list[list[Feed]]:
    """A stored state of zeros starts a stream; without state, so does every feed."""
    streams: list[list[Feed]] = []
    for feed in feeds:
        if not streams or not any(feed[name].any() for name in state):
            streams.append([])
        streams[-1].append(feed)
    return streams


def _time_pair(sessions: list[Any], feed: Feed, seconds: float) -> Timing:
    """Short alternating turns, so that a change in the machine's load hits both models alike."""
    for session in sessions:
        session.run(None, feed)
    turns: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(turns) < FEWEST_TURNS or time.perf_counter() < deadline:
        turns.append([_turn_ms(session, feed) for session in sessions])
    return Timing(median(a / b for a, b in turns), *map(median, zip(*turns, strict=True)))


def _turn_ms(session: ort.InferenceSession, feed: Feed) -> float:
    latencies = []
    deadline = time.perf_counter() + SECONDS_PER_TURN
    while (start := time.perf_counter()) < deadline or not latencies:
        session.run(None, feed)
        latencies.append(time.perf_counter() - start)
    return 1000 * median(latencies)
