import threading
import weakref

import numpy as np
import pytest

from quantizer.calibration import collect, merge_histograms


def observe(seed):
    values = np.random.default_rng(seed).normal(size=1000) * (seed + 1)
    yield "relu", np.maximum(values, 0)
    if seed % 2:
        yield "odd", values


@pytest.mark.parametrize("workers", [1, 2, 20])
def test_the_result_does_not_depend_on_workers_or_splits(workers):
    result = collect(iter(range(9)), observe, workers)
    assert result == merge_histograms(collect([0], observe), collect(range(1, 9), observe))
    assert [(name, h.count) for name, h in result.items()] == [("odd", 4000), ("relu", 9000)]
    assert collect([], observe, workers) == {}


def test_batches_are_read_by_the_caller_and_only_when_a_worker_is_free():
    caller, finished = threading.current_thread(), []
    together = threading.Barrier(3, timeout=30)

    def batches():
        for index in range(12):
            assert threading.current_thread() is caller
            assert index - len(finished) < 3
            yield index

    def observe_together(index):
        together.wait()
        yield from observe(index)
        finished.append(index)

    assert collect(batches(), observe_together, 3)["relu"].count == 12_000


@pytest.mark.parametrize("workers", [1, 2])
def test_a_tensor_is_freed_before_the_next_is_made(workers):
    def observe_and_check(_):
        tensors = [np.ones(10, np.float32)]
        reference = weakref.ref(tensors[0])
        yield "x", tensors.pop()
        assert reference() is None

    collect(range(3), observe_and_check, workers)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_does_not_wait_for_other_batches(error):
    release, finished = threading.Event(), []

    def fail_on_second(index):
        if index == 1:
            raise error
        release.wait(30)
        finished.append(index)
        return []

    batches = iter(range(100))
    with pytest.raises(error):
        collect(batches, fail_on_second, 2)
    assert not finished
    release.set()
    assert next(batches) == 2


def test_workers_must_be_positive():
    with pytest.raises(ValueError, match="workers"):
        collect([0], observe, 0)
