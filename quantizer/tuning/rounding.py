"""Error-compensating rounding (GPTQ): each weight makes up for the rounding of those before it.

It minimizes the layer's error on sampled inputs, and costs nothing at run time.
"""

import numpy as np

from ..graphs import Array
from ..propagation import PAIR_LIMIT

_LONGEST_BLOCK = 1152  # weights that make up for each other; the cost grows with its square
_CHUNK = 64


def round_with_feedback(targets: Array, inputs: Array, channels: int, pair_safe: bool) -> Array:
    """int8 codes for `targets`, which are weights in units of their step.

    `targets` is [group, output, value] and `inputs` [row, group, value]; the values run through
    `channels` input channels for each position of the kernel.
    """
    groups, outputs, width = targets.shape
    blocks = -(-width // _LONGEST_BLOCK)
    length = 2 * -(-width // (2 * blocks))
    order = _order(width, channels, blocks * length)

    def in_blocks(values: Array) -> Array:
        """[group, n, value] -> [group x block, value, n]"""
        padded = np.concatenate([values, np.zeros((*values.shape[:2], 1), np.float32)], axis=2)
        chosen = padded.swapaxes(1, 2)[:, np.minimum(order, width)]
        return np.ascontiguousarray(chosen).reshape(groups * blocks, length, -1)

    codes = _round(in_blocks(targets), _feedback(in_blocks(inputs.swapaxes(0, 1))), pair_safe)
    restored = codes.reshape(groups, -1, outputs)[:, np.argsort(order)[:width]]
    return restored.swapaxes(1, 2).astype(np.int8)


def _order(width: int, channels: int, padded: int) -> Array:
    """Brings a channel's kernel positions, which correlate most, together. Pairs stay whole."""
    firsts = np.arange(0, padded, 2)
    firsts = firsts[
        np.argsort(np.where(firsts < width, firsts % channels, channels), kind="stable")
    ]
    return np.stack([firsts, firsts + 1], axis=1).ravel()


def _feedback(inputs: Array) -> Array:
    """[block, j, i]: how much of the error of weight i goes to the later weight j."""
    _, length, rows = inputs.shape
    inputs = inputs / np.maximum(np.abs(inputs).max((1, 2), keepdims=True), 1e-30)
    moments = (
        np.stack([x @ x.T for x in inputs]) if length > _CHUNK else inputs @ inputs.swapaxes(1, 2)
    )
    diagonal = np.einsum("bii->bi", moments)
    # The fewer the rows, the less their correlations can be trusted.
    diagonal += (
        (0.01 + 0.1 * length / rows) * diagonal + 1e-4 * diagonal.mean(1, keepdims=True) + 1e-12
    )
    upper = np.linalg.cholesky(moments[:, ::-1, ::-1])[:, ::-1, ::-1]
    return np.ascontiguousarray((upper / np.einsum("bii->bi", upper)[:, None]).swapaxes(1, 2))


def _round(targets: Array, feedback: Array, pair_safe: bool) -> Array:
    codes, errors = np.empty_like(targets), np.empty_like(targets)
    for start in range(0, targets.shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        aims = targets[:, chunk] + feedback[:, chunk, :start] @ errors[:, :start]
        for j in range(start, start + aims.shape[1]):
            aim = aims[:, j - start] + (feedback[:, j, None, start:j] @ errors[:, start:j])[:, 0]
            code = np.rint(aim)
            if pair_safe and j % 2:
                code = (
                    np.minimum(np.maximum(code + codes[:, j - 1], -PAIR_LIMIT), PAIR_LIMIT)
                    - codes[:, j - 1]
                )
            codes[:, j] = np.minimum(np.maximum(code, -127), 127)
            errors[:, j] = targets[:, j] - codes[:, j]
    return codes
