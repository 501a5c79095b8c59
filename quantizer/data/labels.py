"""Divides the `labels` argument among the batches."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..graph.basics import Array
from .feeds.arrays import is_array, to_numpy

_END = object()
_FORMS = "Pass one array with a row for each sample, or a list with an entry for each batch."


class Labels:
    """Hands out the user's labels, batch by batch. `batch_count` is None if it is unknown."""

    def __init__(self, labels: Any, batch_count: int | None) -> None:
        self._batch_count = batch_count
        self._rows: Array | None = None
        self._used = 0
        self._by_batch: Iterator[Any] = iter(())
        is_flat = isinstance(labels, list | tuple | range) and all(map(np.isscalar, labels))
        if is_array(labels) or is_flat:
            self._rows = np.atleast_1d(to_numpy(labels))
        elif isinstance(labels, str | bytes | os.PathLike | Mapping) or not isinstance(
            labels, Iterable
        ):
            raise DataError(f"labels cannot be a {type(labels).__name__}. {_FORMS}")
        else:
            self._by_batch = iter(labels)

    def take(self, output: Any) -> Any:
        """Return the next batch's labels. Its first output tells how many samples it has."""
        shape = output.shape if isinstance(output, np.ndarray) else (len(output or ()),)
        if self._rows is not None and not self._used and self._is_stacked(self._rows, shape):
            self._by_batch, self._rows = iter(self._rows), None
        if self._rows is None:
            label = next(self._by_batch, _END)
            if label is _END:
                raise DataError(f"labels has fewer entries than there are batches. {_FORMS}")
            return label
        start, self._used = self._used, self._used + (shape[0] if shape else 1)
        if self._used > len(self._rows):
            raise DataError(f"There are more samples than the {len(self._rows)} labels. {_FORMS}")
        return self._rows[start : self._used]

    def _is_stacked(self, rows: Array, shape: tuple[int, ...]) -> bool:
        fits = rows.ndim > 1 and rows.shape[1:] in (shape, shape[:-1])
        return fits and self._batch_count in (None, len(rows))

    def check_all_used(self) -> None:
        if self._rows is not None and self._used < len(self._rows):
            raise DataError(
                f"There are {len(self._rows)} labels, but only {self._used} samples. {_FORMS}"
            )
        if next(self._by_batch, _END) is not _END:
            raise DataError(f"labels has more entries than there are batches. {_FORMS}")
