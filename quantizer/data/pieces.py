"""Cuts a large batch into smaller ones, so that a sample of bounded size still has many."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..core.errors import DataError
from ..graph.basics import Feed, feed_bytes
from .feeds.specs import specs_of
from .padding import Run

_PIECE_BYTES = 3 << 19  # so that a sample of 96 MiB holds 64 pieces


class Cutter:
    """Cuts along the free first axis of the largest input, once the model has run on a piece."""

    def __init__(self, inputs: Sequence[ir.Value], run: Run) -> None:
        self._dims = {spec.name: spec.dims or () for spec in specs_of(inputs)}
        self._run = run
        self._works: bool | None = None

    def __call__(self, feed: Feed) -> list[Feed]:
        """Return the pieces of a large batch, or else the batch alone."""
        wanted = math.ceil(feed_bytes(feed) / _PIECE_BYTES)
        axes = self._batch_axes(feed) if wanted > 1 and self._works is not False else {}
        if not axes:
            return [feed]
        count = min(wanted, *(feed[name].shape[axis] for name, axis in axes.items()))
        parts = {name: np.array_split(feed[name], count, axis) for name, axis in axes.items()}
        pieces = [feed | {name: part[i] for name, part in parts.items()} for i in range(count)]
        if self._works is None and count > 1:
            self._works = self._runs_on(pieces[0])
        return pieces if self._works and count > 1 else [feed]

    def split_off(self, feed: Feed) -> tuple[Feed, Feed] | None:
        """Return three quarters of the samples, and the rest; or None if they do not run apart."""
        axes = self._batch_axes(feed)
        if (length := next((feed[name].shape[axis] for name, axis in axes.items()), 0)) < 2:
            return None
        parts = {name: np.split(feed[name], [3 * length // 4], axis) for name, axis in axes.items()}
        most, rest = (feed | {name: part[i].copy() for name, part in parts.items()} for i in (0, 1))
        try:
            whole, own = self._run(feed), self._run(rest)
        except DataError:
            return None
        return (most, rest) if all(_is_end_of(whole[n], own[n]) for n in whole) else None

    def _batch_axes(self, feed: Feed) -> dict[str, int]:
        if not all(isinstance(value, np.ndarray) for value in feed.values()):
            return {}
        largest = max(feed, key=lambda name: feed[name].nbytes)
        batch = next(iter(self._dims[largest]), None)
        if not isinstance(batch, str):
            return {}
        axes = {}
        for name, array in feed.items():
            dims = self._dims[name]
            axis = dims.index(batch) if batch in dims and batch != "?" else 0
            if dims and isinstance(dims[axis], str) and array.shape[axis] == len(feed[largest]):
                axes[name] = axis
        return axes

    def _runs_on(self, piece: Feed) -> bool:
        try:
            self._run({name: array.copy() for name, array in piece.items()})
        except DataError:
            return False
        return True


def _is_end_of(whole: object, part: object) -> bool:
    if not (isinstance(whole, np.ndarray) and isinstance(part, np.ndarray) and part.ndim):
        return False
    end = whole[-len(part) :]
    if end.shape != part.shape or part.dtype.kind != "f":
        return np.array_equal(end, part)
    return np.allclose(end, part, 1e-2, 1e-3 * np.abs(part).max(initial=0))
