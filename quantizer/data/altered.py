"""Alters warm-up calls in the ways that later calls may differ from them."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..graph.basics import Array, Feed, feed_bytes
from .feeds.specs import InputSpec

Axes = frozenset[tuple[str, int]]  # input names, each with one of its axes

_LONGER, _SHORTER = (32, 16, 8, 4, 2, 1.5), (1 / 4, 1 / 2)
_MOST_GROWTH = 8  # of a call's bytes
# A call may grow further while it stays this small: slow trends show only over long inputs.
_SMALL_BYTES, _FEW_TOKENS, _LONGEST = 1 << 20, 512, 1024
_LONG = 256  # An axis that is longer already only doubles: attention takes its square.
_LOUDER = 4
_GENTLE = 1.25  # for an input that sets sizes, as a voice's durations do through an Exp


class Alteration(NamedTuple):
    """Describes one way in which later calls may differ, with calls to try until one runs."""

    change: str
    attempts: Iterable[Feed]


def alterations(
    feeds: Sequence[Feed], specs: Sequence[InputSpec], sizing: Container[str]
) -> Iterator[Alteration]:
    """Yield calls with each free axis longer and shorter, and each idle input made to vary.

    The values of the `sizing` inputs decide how large tensors get, so they vary only a little.
    """
    if not feeds:
        return
    largest = max(feeds, key=feed_bytes)
    arrays = _arrays_of(largest)
    groups = _free_axes(arrays, specs)
    every = frozenset[tuple[str, int]]().union(*groups)
    for axes in groups:
        name, axis = min(axes)
        size = arrays[name].shape[axis]
        # Axes of other names may have to change too, as a mask's does with a cache's.
        alike = frozenset((n, a) for n, a in every if arrays[n].shape[a] == size)
        # The memory that a longer sizing input takes is not known before it has run.
        most = 2 if size > _LONG or name in sizing else max(4, (axis > 0) * _LONGEST / size)
        for word, factors in (("longer", _LONGER), ("shorter", _SHORTER)):
            usable = [f for f in factors if f <= most and round(f * size) not in (0, size)]
            resizings = product(dict.fromkeys([axes, alike, every]), usable)
            yield Alteration(f"axis {axis} of {name!r} is {word}", _attempts(largest, resizings))
    blank = blank_inputs(feeds, specs)
    for name in (name for name in _idle_inputs(feeds, arrays, specs) if name not in blank):
        for value in _other_values(arrays[name], _GENTLE if name in sizing else _LOUDER):
            change = f"{name!r} varies, as it never did at warm-up"
            yield Alteration(change, [largest | {name: value}])


def blank_inputs(feeds: Sequence[Feed], specs: Sequence[InputSpec]) -> list[str]:
    """Return the numeric inputs that were zero throughout, so that their range is unknown."""
    arrays = _arrays_of(feeds[0]) if feeds else {}
    idle = _idle_inputs(feeds, arrays, specs)
    return [name for name in idle if arrays[name].dtype != bool and not arrays[name].any()]


def _arrays_of(feed: Feed) -> dict[str, Array]:
    return {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}


def _attempts(feed: Feed, resizings: Iterable[tuple[Axes, float]]) -> Iterator[Feed]:
    """Yield the resized calls that stay small enough, each made only when it is asked for."""
    arrays = _arrays_of(feed)
    for axes, factor in resizings:
        if factor <= 4 or _stays_small(arrays, axes, factor):
            resized = _resized(arrays, axes, factor)
            if feed_bytes(resized) <= max(_MOST_GROWTH * feed_bytes(arrays), _SMALL_BYTES):
                yield feed | resized


def _stays_small(arrays: Mapping[str, Array], axes: Axes, factor: float) -> bool:
    """Return whether resized inputs stay small. Integers may be tokens, so only few are allowed."""
    growth = Counter(name for name, _ in axes)
    sizes = [(arrays[name], factor**count) for name, count in growth.items()]
    return all(
        a.nbytes * more <= _SMALL_BYTES if a.dtype.kind == "f" else a.size * more <= _FEW_TOKENS
        for a, more in sizes
    )


def _free_axes(arrays: Mapping[str, Array], specs: Sequence[InputSpec]) -> list[Axes]:
    """Return the free axes, grouped where they have one name and one size."""
    groups: dict[tuple[str, int], set[tuple[str, int]]] = {}
    for spec in (spec for spec in specs if spec.name in arrays):
        shape = arrays[spec.name].shape
        for axis, dim in enumerate(spec.dims or "?" * len(shape)):
            if isinstance(dim, str) and shape[axis]:
                groups.setdefault((dim, shape[axis]), set()).add((spec.name, axis))
    return list(map(frozenset, groups.values()))


def _resized(arrays: Mapping[str, Array], axes: Axes, factor: float) -> dict[str, Array]:
    """Return the feed with these axes resized by a factor.

    The values repeat, so they stay valid. An input that holds a length follows its axis.
    """
    resized = dict(arrays)
    lengths = {arrays[name].shape[axis] for name, axis in axes}
    for name, axis in axes:
        places = np.arange(max(round(factor * arrays[name].shape[axis]), 1))
        resized[name] = resized[name].take(places, axis, mode="wrap")
    for name, array in arrays.items():
        is_count = array.dtype.kind == "i" and array.ndim < 2 and array.size
        if is_count and array.max() > 1 and array.max() in lengths:
            resized[name] = np.asarray(np.ceil(resized[name] * factor), array.dtype)
    return resized


def _idle_inputs(
    feeds: Sequence[Feed], arrays: Mapping[str, Array], specs: Sequence[InputSpec]
) -> list[str]:
    """Return the inputs that never varied.

    Where nothing varies, as in a single batch, the largest input is taken for the data.
    """
    numeric = {name: a for name, a in arrays.items() if a.size and a.dtype != object}
    idle = [
        name for name, array in numeric.items() if all(_same(f.get(name), array) for f in feeds)
    ]
    needed = [spec.name for spec in specs if spec.name in numeric and not spec.has_default]
    if len(idle) == len(numeric) and needed:
        idle.remove(max(needed, key=lambda name: numeric[name].size))
    return idle


def _same(value: object, array: Array) -> bool:
    """Return whether an input is unchanged. A mask of ones is the same at any length."""
    if not isinstance(value, np.ndarray):
        return True
    is_uniform = (array == array.flat[0]).all() and (value == array.flat[0]).all()
    return bool(is_uniform) or np.array_equal(value, array)


def _other_values(array: Array, factor: float) -> list[Array]:
    if array.dtype.kind in "biu":
        is_switch = array.min() >= 0 and array.max() <= 1
        flipped = (array == 0) ^ (np.arange(array.size).reshape(array.shape) % 4 == 3)
        others = [flipped] if is_switch else [array * 2, array // 2]
    else:
        others = [array * factor, array / factor]
    with np.errstate(over="ignore"):
        return [np.asarray(other).astype(array.dtype) for other in others]
