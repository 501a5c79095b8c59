"""Divides an output into parts, from the float model's values, so that none can hide another.

A part is a group of columns along one axis: they come from one input of a Concat, and vary by
about as much.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..graph.basics import Array
from .structure import Structure

UNLIKE = 8  # columns whose spreads differ by more are in different parts
_FEWEST_VALUES = 8  # of a column, to tell its mean and its spread
_CONSTANT = 1e-5  # a spread below this share of the values is rounding
_DEAD = 1e-7  # a column this far below the widest is zero but for rounding
_MOSTLY_ZERO = 0.75
_MOST_CENTRE_ROWS = 1024

Seen = tuple[Array, Array]  # the float model's values, and where they count


@dataclass(frozen=True)
class Columns:
    """Holds statistics of each column along `axis`; or, without one, of the whole output.

    `power` is a column's variance, or its square if it is constant.
    """

    axis: int | None
    mean: Array
    power: Array
    parts: list[Array]  # the columns of each

    def fits(self, values: Array) -> bool:
        axis = self.axis
        return axis is None or (values.ndim >= -axis and values.shape[axis] == len(self.mean))


@dataclass(frozen=True)
class Layout:
    """Says how an output divides into parts and rows.

    `centre` is a typical row. Rows span the last `row_axes` axes, and 0 means no rows.
    """

    columns: list[Columns]
    centre: Array
    row_axes: int


def sum_columns(values: Array, axis: int | None) -> Array:
    if axis is None:
        return np.asarray(values.sum(dtype=np.float64)).reshape(1)
    others = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
    return np.asarray(values.sum(others, dtype=np.float64))


def column_energies(values: Array, axis: int | None) -> Array:
    """Return the sum of squares of each column."""
    if axis is None:
        values, axis = values.reshape(1, -1), 0
    axes = list(range(values.ndim))
    return np.asarray(np.einsum(values, axes, values, axes, [axes[axis]]))


def along(vector: Array, axis: int | None) -> Array:
    """Reshape one value for each column to broadcast over the output."""
    return vector.reshape(()) if axis is None else vector.reshape(-1, *[1] * (-axis - 1))


def find_layout(seen: Sequence[Seen], structure: Structure) -> Layout:
    seen = [(each, np.broadcast_to(counts, each.shape)) for each, counts in seen if each.size]
    shapes = [values.shape for values, _ in seen]
    rank = min(map(len, shapes), default=0)
    fixed = [a for a in range(-1, -rank - 1, -1) if len({s[a] for s in shapes}) == 1 < shapes[0][a]]
    whole, is_probability = _columns(seen, None, structure)
    columns = [whole]
    for axis in fixed:
        counts = sum(sum_columns(counted, axis) for _, counted in seen)
        if np.median(counts) >= _FEWEST_VALUES or structure.borders.get(axis):
            columns.append(_columns(seen, axis, structure)[0])
    # A row spans every axis that is divided, or else quiet parts would pass for quiet rows.
    divided = [-each.axis for each in columns if each.axis and len(each.parts) > 1]
    row_axes = 0 if is_probability or not rank else max(divided, default=1)
    return Layout(columns, _centre(seen, row_axes) if row_axes else np.zeros(()), row_axes)


def _columns(seen: Sequence[Seen], axis: int | None, structure: Structure) -> tuple[Columns, bool]:
    """Return the statistics of the columns, and whether all of them hold probabilities."""

    def total(of: Callable[[Array], Array]) -> Array:
        """Sum a function of the values over each column, where they count."""
        sums = (sum_columns(np.where(counts, of(values), 0), axis) for values, counts in seen)
        return np.asarray(sum(sums, np.zeros(1)))

    count = total(np.ones_like)
    mean = total(lambda values: values) / np.maximum(count, 1)
    if axis is not None and np.median(count) < _FEWEST_VALUES:
        mean = np.zeros_like(mean)
    variance = total(lambda v: np.square(v - along(mean, axis))) / np.maximum(count - 1, 1)
    is_constant = variance <= (_CONSTANT * mean) ** 2
    is_probability = np.zeros(len(mean), bool)
    if structure.may_be_probabilities:
        is_probability = total(lambda values: (values < 0) | (values > 1 + 1e-3)) == 0
    is_sparse = total(lambda values: values == 0) / np.maximum(count, 1) > _MOSTLY_ZERO
    has_no_size = is_constant | is_sparse | (count < _FEWEST_VALUES)
    borders = sorted(structure.borders.get(axis, ())) if axis else []
    parts = [
        part
        for segment in np.split(np.arange(len(mean)), borders)
        for part in _by_size(segment, np.sqrt(variance), is_probability, has_no_size)
        if len(part)
    ]
    # A constant beside columns that vary would swell their signal.
    power = np.where(is_constant, 0, variance)
    for part in parts:
        if is_constant[part].all():
            power[part] = mean[part] ** 2
    return Columns(axis, mean, power, parts), bool(is_probability.all())


def _by_size(
    columns: Array, spreads: Array, is_probability: Array, has_no_size: Array
) -> list[Array]:
    """Group the columns by the size of their values.

    Probabilities stay together: an unlikely class is nearly empty, and no part of its own.
    """
    probabilities, others = columns[is_probability[columns]], columns[~is_probability[columns]]
    widest = spreads[others].max(initial=0)
    unsized = has_no_size[others] | (spreads[others] <= _DEAD * widest)
    rest, parts = others[~unsized], list[Array]()
    while len(rest):
        alike = spreads[rest] * UNLIKE >= spreads[rest].max()
        parts, rest = [*parts, rest[alike]], rest[~alike]
    return [probabilities, np.sort(np.concatenate([others[unsized], *parts[:1]])), *parts[1:]]


def _centre(seen: Sequence[Seen], row_axes: int) -> Array:
    """Return the median, which a few loud rows do not move."""
    if not seen or len({values.shape[-row_axes:] for values, _ in seen}) > 1:
        return np.zeros(())
    shape, most = seen[0][0].shape[-row_axes:], -(-_MOST_CENTRE_ROWS // len(seen))
    rows = []
    for values, counts in seen:
        real = values.reshape(-1, *shape)[counts.reshape(-1, np.prod(shape)).any(1)]
        rows.append(real[:: max(len(real) // most, 1)])
    joined = np.nan_to_num(np.concatenate(rows), posinf=0, neginf=0)
    return np.asarray(np.median(joined, axis=0)) if len(joined) >= _FEWEST_VALUES else np.zeros(())


def describe_columns(part: Array, axis: int, rank: int) -> str:
    """Name some columns, as in "columns 4 to 21"."""
    runs = np.split(part, np.flatnonzero(np.diff(part) > 1) + 1)
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    listed = ", ".join(spans[:3]) + (f" and {sum(map(len, runs[3:]))} more" if runs[3:] else "")
    where = "" if axis == -1 else f" (axis {rank + axis})"
    return f"{'column' if len(part) == 1 else 'columns'} {listed}{where}"
