"""Selects the values of an output that can be scored."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..data.padding import Mask
from ..graph.basics import Array, Feed

# Masks write minus infinity as -1e4 or less, far below the values that they leave.
_FILL, _BESIDE_A_FILL = -9e3, 1e3
_HUGE = 1e30
_HUGE_MAP, _THINNED_MAP = 1 << 22, 1 << 18  # values


def as_array(output: Any) -> Array:
    """Return an output as one array. Sequences and maps are laid end to end."""
    if isinstance(output, Mapping):
        return np.array(list(output.values()))
    if isinstance(output, list):
        return np.concatenate([as_array(part).ravel() for part in output] or [np.zeros(0)])
    return np.zeros(0) if output is None else np.asarray(output)


def thinned(outputs: Mapping[str, Any], whole: Container[str] = ()) -> dict[str, Any]:
    """Copy outputs to keep, since a session's own arrays hold on to its working memory."""
    return {
        name: _thinned(value, name in whole) if isinstance(value, np.ndarray) else value
        for name, value in outputs.items()
    }


def _thinned(output: Array, whole: bool) -> Array:
    """Keep evenly spaced rows of a huge map, such as attention's, which is slow to score."""
    if whole or output.ndim < 4 or output.size <= _HUGE_MAP:
        return output.copy()
    return output[..., :: output.size // _THINNED_MAP | 1, :].copy()


def counted(values: Array, counts: Array) -> Array:
    """Return the values with zeros where they do not count."""
    return values if counts.ndim == 0 and counts else np.where(counts, values, 0)


def real_places(name: str, output: Array, masks: Iterable[Mask], feed: Feed) -> Array:
    """Return a mask that is False at padding. It broadcasts over the output."""
    for mask in masks:
        real = mask.real(feed) if name in mask.outputs else None
        if real is not None and real.shape == output.shape[:2]:
            return real.reshape(real.shape + (1,) * (output.ndim - 2))
    return np.array(True)


def plain_numbers(values: Array) -> Array:
    """Return a mask that is False at NaN, at infinities, and at what stands for them."""
    if not values.size or (float(values.min()) > _FILL and float(values.max()) < _HUGE):
        return np.array(True)
    wide = values.astype(np.float64)
    plain = np.abs(wide) < _HUGE
    others = np.abs(wide[plain & (wide > _FILL)])
    has_fills = others.size and others.max() < _BESIDE_A_FILL
    return np.asarray(plain & (wide > _FILL) if has_fills else plain)


def is_broken(want: Array, have: Array, real: Array) -> bool:
    """Tell whether a shape changed, or NaN, infinities and fills are not where they were."""
    if want.shape != have.shape:
        return True
    if want.dtype.kind != "f":
        return False
    plain = plain_numbers(want)
    if plain.ndim == 0 and plain and np.isfinite(have).all():
        return False
    if (~np.isfinite(have) & plain & real).any():
        return True
    odd = np.broadcast_to(~plain & real, want.shape)
    ours, theirs = (np.clip(side[odd], -_BESIDE_A_FILL, _BESIDE_A_FILL) for side in (want, have))
    return bool(odd.any()) and not np.array_equal(ours, theirs, equal_nan=True)
