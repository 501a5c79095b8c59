"""Runs the tasks of one job on the workers of any `concurrent.futures.Executor`.

The executor schedules, and recovers from lost workers if it can. A task names its job by a key
alone. The job, which holds a model, is sent once for each worker that asks for it.
"""

import os
import platform
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from threading import Lock
from typing import Any, Generic, NamedTuple, TypeVar

from ..core.environment import own_settings
from ..core.errors import ConfigError

T = TypeVar("T")
R = TypeVar("R")
Job = Callable[[], Callable[[T], R]]  # picklable. It sets a worker up, which then does the tasks

# A worker's process keeps its sessions between tasks, for the latest jobs only.
_KEPT_JOBS = 2
_started: dict[str, Callable[[Any], Any]] = {}
_starting = Lock()


class _Request(NamedTuple):
    """For the job, by the process that lacks it."""

    host: str
    process: int


class _Key(str):
    """A job's key. As a task's first argument, it is unpickled before any that loads a runtime."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (str(self), platform.node(), os.getpid())


def _arrive(key: str, host: str, process: int) -> str:
    """Give a worker's process our settings. The caller's own stays as it is."""
    if (host, process) != (platform.node(), os.getpid()):
        os.environ.update(own_settings())
    return key


def _run_task(key: str, item: T, job: Job[T, R] | None) -> R | _Request:
    with _starting:
        if key not in _started:
            if job is None:
                return _Request(platform.node(), os.getpid())
            _started[key] = job()
            for old in list(_started)[:-_KEPT_JOBS]:
                del _started[old]
        work: Callable[[T], R] = _started[key]
    return work(item)


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ConfigError("executor must be a concurrent.futures.Executor.")


class _Dispatch(Generic[T, R]):
    def __init__(self, executor: Executor, job: Job[T, R]) -> None:
        self.key, self._executor, self._job = _Key(uuid.uuid4().hex), executor, job
        # With each task's item, the request that it answers and how many were answered before it.
        self.running: dict[Future[R | _Request], tuple[T, _Request | None, int]] = {}
        self._waiting: list[T] = []  # for an answer to arrive
        self._answered = 0

    def submit(self, item: T, request: _Request | None = None) -> None:
        job = None if request is None else self._job
        future = self._executor.submit(_run_task, self.key, item, job)
        self.running[future] = item, request, self._answered

    def drain(self, down_to: int) -> Iterator[tuple[T, R]]:
        while len(self.running) + len(self._waiting) > down_to:
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                (item, answers, age), result = self.running.pop(future), future.result()
                if isinstance(result, _Request):
                    self._answer(item, result, is_stale=age < self._answered)
                    continue
                if answers is not None:
                    self._answered += 1
                    while self._waiting:
                        self.submit(self._waiting.pop())
                yield item, result

    def _answer(self, item: T, request: _Request, is_stale: bool) -> None:
        if any(request == answers for _, answers, _ in self.running.values()):
            self._waiting.append(item)
        else:
            self.submit(item, None if is_stale else request)


def run_on(
    executor: Executor, job: Job[T, R], items: Iterable[T], in_flight: int = 16
) -> Iterator[tuple[T, R]]:
    """Each item with its result, as they arrive."""
    dispatch = _Dispatch(executor, job)
    try:
        for item in items:
            dispatch.submit(item)
            yield from dispatch.drain(in_flight - 1)
        yield from dispatch.drain(0)
    finally:
        for future in dispatch.running:
            future.cancel()
        with _starting:  # threads of this process are workers too
            _started.pop(dispatch.key, None)
