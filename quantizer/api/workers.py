"""Collects histograms on the workers of any `concurrent.futures.Executor`.

The executor schedules, and recovers from lost workers if it can. A task names its job by a key
alone; only a worker that does not know the key yet is sent the model.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from ..config import QuantizerConfig
from ..core.graphs import Feed
from ..core.loading import ModelSource
from ..data.feeds import fit_feed, read_feeds
from ..data.padding import Mask
from ..passes.source import apply_steps, open_source
from ..passes.step import Step
from ..runtime.observer import Collected, Observer, collect_from

Shard = Feed | Path


@dataclass(frozen=True)
class Job:
    """All that a worker needs. `config` holds no data and no callback."""

    key: str
    model: ModelSource
    steps: tuple[Step, ...]
    tensors: list[str]
    channel_axes: dict[str, int]
    masks: tuple[Mask, ...]
    config: QuantizerConfig


class _Worker:
    def __init__(self, job: Job) -> None:
        self._model = apply_steps(open_source(job.model), job.steps).model
        budget, libraries = job.config.memory_budget_mb, job.config.custom_op_libraries
        self._observer = Observer(self._model, job.tensors, budget, libraries, job.masks)
        self._batch_size, self._axes = job.config.warmup_batch_size, job.channel_axes

    def collect(self, shard: Shard) -> Collected:
        inputs = self._model.graph.inputs
        feeds = read_feeds(shard, inputs, self._batch_size) if isinstance(shard, Path) else [shard]
        return collect_from(
            (fit_feed(feed, inputs) for feed in feeds), self._observer, 1, self._axes
        )


# A worker's process keeps its sessions between tasks, for the latest jobs only.
_KEPT_JOBS = 2
_workers: dict[str, _Worker] = {}
_loading = Lock()


def _run_task(key: str, shard: Shard, job: Job | None) -> Collected | None:
    """None asks for the job."""
    with _loading:
        if key not in _workers:
            if job is None:
                return None
            _workers[key] = _Worker(job)
            for old in list(_workers)[:-_KEPT_JOBS]:
                del _workers[old]
        worker = _workers[key]
    return worker.collect(shard)


def collect_on(
    executor: Executor, job: Job, shards: Iterable[Shard], in_flight: int
) -> Iterator[Collected]:
    """One result for each shard, as they arrive."""
    running: dict[Future[Collected | None], Shard] = {}

    def drain(down_to: int) -> Iterator[Collected]:
        while len(running) > down_to:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                shard, result = running.pop(future), future.result()
                if result is None:
                    running[executor.submit(_run_task, job.key, shard, job)] = shard
                else:
                    yield result

    try:
        for shard in shards:
            running[executor.submit(_run_task, job.key, shard, None)] = shard
            yield from drain(in_flight - 1)
        yield from drain(0)
    finally:
        for future in running:
            future.cancel()
        with _loading:  # threads of this process are workers too
            _workers.pop(job.key, None)
