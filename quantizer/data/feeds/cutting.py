"""Decides, from shapes alone, how whole arrays are cut into batches."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core.errors import DataError
from ...graph.basics import Array
from .specs import InputSpec, Shape, check_shape, fixed_length

_BATCH_AXIS = re.compile(r"batch|^bs?$", re.IGNORECASE)
_TIME_AXIS = re.compile(r"seq|time|^t$", re.IGNORECASE)
_LARGE_ARRAY, _BATCH_VALUES = 1 << 21, 1 << 18  # values


@dataclass(frozen=True)
class Cut:
    """A cut takes `length` rows `size` at a time, or if `stacked`, singly without their axis."""

    length: int
    size: int = 1
    stacked: bool = False

    @property
    def starts(self) -> range:
        return range(0, self.length, self.size)

    def piece(self, array: Array, start: int) -> Array:
        if not array.ndim:  # a scalar holds for every batch
            return array
        return array[start, ...] if self.stacked else array[start : start + self.size]


def plan_cut(
    shapes: Mapping[str, Shape], specs: Sequence[InputSpec], batch_size: int | None, where: str
) -> Cut | None:
    """Return how to cut arrays of these shapes, or None if they are one batch."""
    given = [spec for spec in specs if shapes.get(spec.name)]
    lengths = {spec.name: shapes[spec.name][0] for spec in given}
    if _is_stacked(shapes, given, where):
        return Cut(_common_length(lengths, where), stacked=True)
    if not given:
        return None
    if not any(lengths.values()):
        return Cut(0)
    fixed = {spec.name: length for spec in given if (length := fixed_length(spec))}
    batch_size = batch_size or _default_size(shapes, given)
    fits = all(lengths[name] == length for name, length in fixed.items())
    if fits and (batch_size is None or max(lengths.values()) <= batch_size):
        return None
    _check_batch_axis(given, where)
    size = batch_size or next(iter(fixed.values()))
    cut = Cut(_common_length(lengths, where), size)
    for name, length in fixed.items():
        _check_fixed_size(cut, name, length, where)
    return cut


def _default_size(shapes: Mapping[str, Shape], given: Sequence[InputSpec]) -> int | None:
    """Return a batch size for data that would fill the memory, if the batch axis is named."""
    axes = [str(spec.dims[0]) if spec.dims else "" for spec in given]
    named = all(_BATCH_AXIS.search(axis) or axis.lower() == "n" for axis in axes)
    lengths = {shapes[spec.name][0] for spec in given}
    values = sum(math.prod(shapes[spec.name]) for spec in given)
    inner = {dim for spec in given for dim in (spec.dims or ())[1:] if isinstance(dim, str)}
    clear = inner.isdisjoint(axes) and not any(map(_BATCH_AXIS.search, inner))
    if not (named and clear) or len(lengths) > 1 or values <= _LARGE_ARRAY:
        return None
    return max(_BATCH_VALUES * lengths.pop() // values, 1)


def _is_stacked(shapes: Mapping[str, Shape], given: Sequence[InputSpec], where: str) -> bool:
    plain, stacked = [], []
    for spec in given:
        shape = shapes[spec.name]
        if spec.dims is None:
            continue
        if len(shape) == len(spec.dims) + 1:
            stacked.append(spec.name)
        elif len(shape) == len(spec.dims) and spec.takes((fixed_length(spec) or 1, *shape[1:])):
            plain.append(spec.name)
        else:
            check_shape(shape, spec, where)
    if plain and stacked:
        raise DataError(
            f"{where}: {stacked[0]!r} has one axis more than its input, which means one batch for "
            f"each row, but {plain[0]!r} has not. Stack every input, or none."
        )
    return bool(stacked)


def _common_length(lengths: Mapping[str, int], where: str) -> int:
    if len(set(lengths.values())) > 1:
        raise DataError(
            f"{where} cannot be cut into batches, because the inputs' first axes differ in "
            f"length: {lengths}. Give every input as many rows, or pass a list of batches."
        )
    return next(iter(lengths.values()))


def _check_batch_axis(specs: Sequence[InputSpec], where: str) -> None:
    leading = {spec.dims[0] for spec in specs if spec.dims} - {"?"}
    for spec in specs:
        first, *others = spec.dims or ("?",)
        names = [dim for dim in others if isinstance(dim, str)]
        elsewhere = _TIME_AXIS.search(str(first)) or any(map(_BATCH_AXIS.search, names))
        if (elsewhere or leading.intersection(names)) and not _BATCH_AXIS.search(str(first)):
            raise DataError(
                f"{where} cannot be cut into batches, because the first axis of the input "
                f"{spec.name!r}, of shape {spec.shape_text}, is not its batch axis. "
                "Pass a list of batches instead, or stack the batches on a new first axis."
            )


def _check_fixed_size(cut: Cut, name: str, fixed: int, where: str) -> None:
    if cut.size != fixed:
        raise DataError(
            f"{where} cannot be cut into batches of {cut.size}, because the model fixes the first "
            f"axis of the input {name!r} at {fixed}. Leave warmup_batch_size unset or make it "
            f"{fixed}, or pass a list of batches."
        )
    if left := cut.length % fixed:
        raise DataError(
            f"{where} has {cut.length} rows, but the input {name!r} takes exactly {fixed} at a "
            f"time, which leaves {left} over. Pass a multiple of {fixed} rows."
        )
