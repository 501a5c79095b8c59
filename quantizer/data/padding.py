"""Finds the padded positions of a batch of sequences, whose values nobody reads."""

from collections.abc import Sequence

import numpy as np

from ..core.graphs import Array, Feed


def find_masks(feed: Feed) -> list[Array]:
    """[batch, position] arrays that are True at real positions, from inputs named like a mask."""
    by_shape: dict[tuple[int, ...], Array] = {}
    for name, array in feed.items():
        if "mask" not in name.lower() or not isinstance(array, np.ndarray) or array.ndim < 2:
            continue
        flat = array.reshape(len(array), array.shape[-1]) if _is_broadcast(array) else None
        if flat is None or not np.isin(flat, (0, 1)).all():
            continue
        # A padding mask may mark either side. The real side is the one that starts the sequences.
        real = flat == 0 if "pad" in name.lower() and not flat[:, 0].any() else flat != 0
        # Two masks of one shape cannot be told apart, so only what both call padding is.
        by_shape[real.shape] = real | by_shape.get(real.shape, False)
    return [mask for mask in by_shape.values() if mask.any() and not mask.all()]


def _is_broadcast(array: Array) -> bool:
    return array.size > 0 and array.dtype.kind in "biuf" and all(n == 1 for n in array.shape[1:-1])


def drop_padding(tensor: Array, masks: Sequence[Array]) -> Array:
    """Only the real positions of a [batch, position, ...] tensor. Others pass as they are."""
    for mask in masks:
        if tensor.ndim > 2 and tensor.shape[:2] == mask.shape:
            return np.asarray(tensor[mask])
    return tensor
