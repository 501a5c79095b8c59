"""Tells class scores from other rows of numbers: one stands out, and which one varies."""

from collections.abc import Sequence

import numpy as np

from ..core.graphs import Array

_FEWEST_CLASSES, _FEWEST_ROWS, _FEWEST_WINNERS = 10, 8, 4
_STANDS_OUT = 1.25  # over the largest of so many normal numbers


def offset_of_scores(outputs: Sequence[Array]) -> float:
    """For class scores, their energy over that around each class's mean. For anything else, 1."""
    if len({output.shape[1:] for output in outputs}) != 1 or outputs[0].ndim != 2:
        return 1.0
    rows = np.concatenate(outputs, dtype=np.float64)
    if len(rows) < _FEWEST_ROWS or rows.shape[1] < _FEWEST_CLASSES or not np.isfinite(rows).all():
        return 1.0
    spreads = np.maximum(rows.std(1), 1e-30)
    lead = np.median((rows.max(1) - rows.mean(1)) / spreads) / np.sqrt(2 * np.log(rows.shape[1]))
    if lead < _STANDS_OUT or len(np.unique(rows.argmax(1))) < _FEWEST_WINNERS or rows.min() >= 0:
        return 1.0
    return float(np.square(rows).mean() / rows.var(0).mean())
