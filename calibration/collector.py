"""Fold the tensors of many batches into one histogram for each name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from threading import Event
from typing import Any, TypeVar

from numpy.typing import NDArray

from .histogram import Histogram

T = TypeVar("T")
NamedTensors = Iterable[tuple[str, NDArray[Any]]]
Axes = Mapping[str, int | None]


def collect(
    batches: Iterable[T],
    observe: Callable[[T], NamedTensors],
    workers: int = 1,
    axes: Axes | None = None,
) -> dict[str, Histogram]:
    """Return a histogram of each tensor that `observe` yields, sorted by name.

    `batches` is read once, from the calling thread. Up to `workers` batches are observed at a
    time, so `observe` must be thread-safe if that is above 1. The result does not depend on it.
    `axes` names the tensors whose channels' extremes are wanted too.
    """
    if workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}.")
    if workers > 1:
        return _collect_in_threads(batches, observe, workers, axes or {})
    histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
    never = Event()
    for batch in batches:
        _fold(observe(batch), histograms, axes or {}, never)
    return dict(sorted(histograms.items()))


def merge_histograms(
    a: Mapping[str, Histogram], b: Mapping[str, Histogram]
) -> dict[str, Histogram]:
    """Return new histograms of the values in both mappings, sorted by name."""
    empty = Histogram()
    return {name: a.get(name, empty).merge(b.get(name, empty)) for name in sorted({*a, *b})}


def _fold(
    tensors: NamedTensors, histograms: defaultdict[str, Histogram], axes: Axes, stop: Event
) -> None:
    for name, values in tensors:
        if stop.is_set():
            return
        histograms[name].add(values, axes.get(name))
        del values  # Free this tensor before the next one is made.


def _collect_in_threads(
    batches: Iterable[T], observe: Callable[[T], NamedTensors], workers: int, axes: Axes
) -> dict[str, Histogram]:
    stop = Event()

    def fold_batch(batch: T, part: defaultdict[str, Histogram]) -> defaultdict[str, Histogram]:
        _fold(observe(batch), part, axes, stop)
        return part

    # A batch in flight has one part of the result to itself, so the threads need no lock.
    idle: list[defaultdict[str, Histogram]] = []
    running: set[Future[defaultdict[str, Histogram]]] = set()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="calibration")
    try:
        for batch in batches:
            running.add(
                pool.submit(fold_batch, batch, idle.pop() if idle else defaultdict(Histogram))
            )
            done, running = wait(running, None if len(running) == workers else 0, FIRST_COMPLETED)
            idle.extend(future.result() for future in done)
        idle.extend(future.result() for future in as_completed(running))
    finally:
        # After an error or Ctrl-C, nothing waits for the threads: they end at their next tensor.
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
    histograms: dict[str, Histogram] = {}
    for part in idle:
        histograms = merge_histograms(histograms, part)
    return histograms
