"""Keeps arrays for later: in memory up to a size, and past that in a temporary file."""

import tempfile
import weakref
from collections.abc import Callable
from threading import Lock

import numpy as np

from ..graph.basics import Array

Spilled = Callable[[], Array]  # gives a new copy


class SpillFile:
    """A spill file stores arrays, in memory until they grow too large.

    For any thread. The file has no name, so it goes with the process, however that ends.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(max(memory_bytes, 1))  # noqa: SIM115
        self._lock, self._end = Lock(), 0
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> Spilled:
        shape, dtype = array.shape, array.dtype
        with self._lock:
            start = self._file.seek(self._end)
            self._end += self._file.write(_bytes_of(np.ascontiguousarray(array)))

        def get() -> Array:
            copy = np.empty(shape, dtype)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(_bytes_of(copy))
            return copy

        return get


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
