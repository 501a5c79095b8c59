"""Bias correction: the mean error that the rounded weight leaves moves into the bias."""

import numpy as np

from ..graphs import Array


def corrected_bias(bias: Array, errors: Array, steps: Array, inputs: Array) -> Array:
    """`errors` is [group, output, value] in units of `steps`; `inputs` is [row, group, value]."""
    shift = np.einsum("gov,gv->go", errors, inputs.mean(0)).ravel() * steps
    return np.asarray(bias + shift, np.float32)
