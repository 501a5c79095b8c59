"""Bias correction: the mean error that the rounded weight leaves moves into the bias."""

import numpy as np

from ..graphs import Array


def corrected_bias(bias: Array | None, weight_error: Array, inputs: Array) -> Array:
    """`weight_error` is [group, output, value], and `inputs` is [row, group, value]."""
    shift = np.einsum("gov,gv->go", weight_error, inputs.mean(0)).ravel()
    return np.asarray(shift if bias is None else bias + shift, np.float32)
