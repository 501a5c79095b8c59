"""Bias correction: the mean error that the rounded weight leaves moves into the bias."""

from collections.abc import Sequence

import numpy as np

from ..graph.basics import Array


def mean_error(errors: Array, steps: Array, means: Array) -> Array:
    """Return the mean error of each output.

    `errors` is [group, output, value] in units of `steps`; `means` is [group, value].
    """
    return np.asarray(np.einsum("gov,gv->go", errors, means).ravel() * np.ravel(steps))


def corrected_bias(bias: Array, shifts: Sequence[Array | None]) -> Array:
    """Return the bias with each weight's mean error added.

    A recurrent bias has a part for each of its weights, side by side on the last axis.
    """
    parts = zip(np.split(bias, len(shifts), axis=-1), shifts, strict=True)
    moved = [part if shift is None else part + shift.reshape(part.shape) for part, shift in parts]
    return np.concatenate(moved, axis=-1, dtype=np.float32)
