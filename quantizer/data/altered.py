"""Alters warm-up calls in the ways that later calls may differ from them."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.graphs import Array, Feed, feed_bytes
from .feeds.specs import InputSpec

Axes = frozenset[tuple[str, int]]  # input names, each with one of its axes

_LONGER, _SHORTER = (32, 16, 8, 4, 2, 1.5), (1 / 4, 1 / 2)
_MOST_GROWTH = 8  # of a call's bytes
# A call may grow further while it stays this small: slow trends show only over long inputs.
_SMALL_BYTES, _FEW_TOKENS, _LONGEST = 1 << 20, 512, 1024
_LONG = 256  # An axis that is longer already only doubles: attention takes its square.
_LOUDER = 4
_GENTLE = 1.25  # for an input that sets sizes, as a voice's durations do through an Exp


@dataclass(frozen=True)
class Alteration:
    """One change, in words, and calls that make it. The model may refuse all but one of them."""

    change: str
    attempts: Sequence[Feed]


def alterations(
    feeds: Sequence[Feed], specs: Sequence[InputSpec], sizing: Container[str]
) -> Iterator[Alteration]:
    """Each free axis longer and shorter, and each input that never varied made to vary.

    The values of the `sizing` inputs decide how large tensors get, so they vary only a little.
    """
    if not feeds:
        return
    largest = max(feeds, key=feed_bytes)
    arrays = _arrays_of(largest)
    groups = _free_axes(arrays, specs)
    every = frozenset[tuple[str, int]]().union(*groups)
    for axes in groups:
        # Axes of other names may have to change too, as a mask's does with a cache's.
        alike = frozenset(at for at in every if _size(arrays, at) == _size(arrays, min(axes)))
        name, axis = min(axes)
        size, is_cheap = _size(arrays, min(axes)), axis > 0 and name not in sizing
        most = 2 if size > _LONG else max(4, is_cheap * _LONGEST / size)
        longer = [factor for factor in _LONGER if factor <= most]
        for word, factors in (("longer", longer), ("shorter", _SHORTER)):
            tried = (
                _resized(arrays, chosen, factor)
                for chosen in dict.fromkeys([axes, alike, every])
                for factor in factors
                if round(factor * size) not in (0, size)
                if factor <= 4 or _stays_small(arrays, chosen, factor)
            )
            room = max(_MOST_GROWTH * feed_bytes(arrays), _SMALL_BYTES)
            fitting = [a for a in tried if feed_bytes(a) <= room]
            yield Alteration(f"axis {axis} of {name!r} is {word}", [largest | a for a in fitting])
    blank = blank_inputs(feeds, specs)
    for name in (name for name in _idle_inputs(feeds, arrays, specs) if name not in blank):
        for value in _other_values(arrays[name], _GENTLE if name in sizing else _LOUDER):
            yield Alteration(
                f"{name!r} varies, as it never did at warm-up", [largest | {name: value}]
            )


def blank_inputs(feeds: Sequence[Feed], specs: Sequence[InputSpec]) -> list[str]:
    """The numbers that were zero throughout, so that nothing tells how large they may get."""
    arrays = _arrays_of(feeds[0]) if feeds else {}
    idle = _idle_inputs(feeds, arrays, specs)
    return [name for name in idle if arrays[name].dtype != bool and not arrays[name].any()]


def _arrays_of(feed: Feed) -> dict[str, Array]:
    return {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}


def _stays_small(arrays: Mapping[str, Array], axes: Axes, factor: float) -> bool:
    """A whole number may be a token, which stands for far more values than itself."""
    growth = Counter(name for name, _ in axes)
    sizes = [(arrays[name], factor**count) for name, count in growth.items()]
    return all(
        a.nbytes * more <= _SMALL_BYTES if a.dtype.kind == "f" else a.size * more <= _FEW_TOKENS
        for a, more in sizes
    )


def _size(arrays: Mapping[str, Array], at: tuple[str, int]) -> int:
    return int(arrays[at[0]].shape[at[1]])


def _free_axes(arrays: Mapping[str, Array], specs: Sequence[InputSpec]) -> list[Axes]:
    """Those with one name and one size belong together."""
    groups: dict[tuple[str, int], set[tuple[str, int]]] = {}
    for spec in (spec for spec in specs if spec.name in arrays):
        shape = arrays[spec.name].shape
        for axis, dim in enumerate(spec.dims or "?" * len(shape)):
            if isinstance(dim, str) and shape[axis]:
                groups.setdefault((dim, shape[axis]), set()).add((spec.name, axis))
    return list(map(frozenset, groups.values()))


def _resized(arrays: Mapping[str, Array], axes: Axes, factor: float) -> Feed:
    """The values repeat, so they stay valid. An input that holds a length follows its axis."""
    resized = dict(arrays)
    lengths = {_size(arrays, at): max(round(factor * _size(arrays, at)), 1) for at in axes}
    for name, axis in axes:
        places = np.arange(lengths[_size(arrays, (name, axis))])
        resized[name] = resized[name].take(places, axis, mode="wrap")
    for name, array in arrays.items():
        is_count = array.dtype.kind == "i" and array.ndim < 2 and array.size
        if is_count and array.max() > 1 and array.max() in lengths:
            resized[name] = np.asarray(np.ceil(resized[name] * factor), array.dtype)
    return resized


def _idle_inputs(
    feeds: Sequence[Feed], arrays: Mapping[str, Array], specs: Sequence[InputSpec]
) -> list[str]:
    """Where nothing varies, as in a single batch, the largest input is taken for the data."""
    numeric = {name: a for name, a in arrays.items() if a.size and a.dtype != object}
    idle = [
        name for name, array in numeric.items() if all(_same(f.get(name), array) for f in feeds)
    ]
    needed = [spec.name for spec in specs if spec.name in numeric and not spec.has_default]
    if len(idle) == len(numeric) and needed:
        idle.remove(max(needed, key=lambda name: numeric[name].size))
    return idle


def _same(value: object, array: Array) -> bool:
    """A mask of ones is the same at any length."""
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
