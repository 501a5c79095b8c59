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

    It is thread-safe. The file has no name, so it goes with the process, however that ends.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(max(memory_bytes, 1))  # noqa: SIM115
        self._lock, self._end = Lock(), 0
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> Spilled:
        shape, dtype = array.shape, array.dtype
        with self._lock:
            start = self._file.seek(self._end)
            self._end += self._file.write(raw_bytes(array))

        def get() -> Array:
            copy = np.empty(shape, dtype)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(raw_bytes(copy))
            return copy

        return get


def raw_bytes(array: Array) -> memoryview:
    """Return an array's memory, whatever its dtype. Only a contiguous one is not copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
