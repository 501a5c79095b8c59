"""GPTQ rounds each weight so that it makes up for the rounding of those before it.

It minimizes the layer's error on sampled inputs, and costs nothing at run time.
"""

import operator
from functools import reduce

import numpy as np

from ..graph.basics import Array
from ..propagation import PAIR_LIMIT
from ..statistics.layer_inputs import LONGEST_BLOCK

_CHUNK = 64
_VALUES_AT_ONCE = 1 << 21


def learn_feedback(inputs: Array, channels: int) -> Array:
    """Return the matrix that spreads each weight's rounding error over the later weights.

    From [row, group, value], whose values run through `channels` for each kernel position.
    """
    peak = max(inputs.max(), -inputs.min(), 1e-30)  # their squares must not overflow
    # A part with fewer rows than a block is long would spend its time on adding up the moments.
    rows = max(_VALUES_AT_ONCE // inputs[0].size, 2 * min(inputs.shape[2], LONGEST_BLOCK))
    parts = np.array_split(inputs, -(-len(inputs) // rows))
    moments = reduce(operator.iadd, (_moments(part / peak, channels) for part in parts))
    return _feedback(moments, len(inputs))


def smooth_feedback(feedback: Array, smoothing: Array) -> Array:
    """Return the feedback matrix for inputs that are divided by `smoothing`."""
    factors = _in_blocks(smoothing, len(smoothing))
    factors = np.tile(np.where(factors, factors, 1), (len(feedback) // len(factors), 1))
    return np.asarray(feedback * factors[:, :, None] / factors[:, None, :])


def gptq_round(targets: Array, feedback: Array, channels: int, pair_safe: bool) -> Array:
    """Round to int8 the `targets`: weights [group, output, value], divided by their scales."""
    groups, outputs, width = targets.shape
    ordered = np.ascontiguousarray(np.moveaxis(_in_blocks(targets, channels), 1, -1))
    quantized = _round(ordered.reshape(len(feedback), -1, outputs), feedback, pair_safe)
    quantized = quantized.astype(np.int8).reshape(groups, -1, outputs)
    places = np.argsort(_order(width, channels, quantized.shape[1]))[:width]
    return quantized[:, places].swapaxes(1, 2)


def _in_blocks(values: Array, channels: int) -> Array:
    """Reshape [..., value] to [..., block, value], filled up with zeros."""
    width = values.shape[-1]
    blocks = -(-width // LONGEST_BLOCK)
    length = 2 * -(-width // (2 * blocks))
    order = _order(width, channels, blocks * length)
    if not np.array_equal(order, np.arange(width)):
        values = np.take(values, order, axis=-1, mode="clip")
        values[..., order >= width] = 0
    return values.reshape(*values.shape[:-1], blocks, length)


def _order(width: int, channels: int, padded: int) -> Array:
    """Bring a channel's kernel positions, which correlate most, together. Pairs stay whole."""
    firsts = np.arange(0, padded, 2)
    firsts = firsts[
        np.argsort(np.where(firsts < width, firsts % channels, channels), kind="stable")
    ]
    return np.stack([firsts, firsts + 1], axis=1).ravel()


def _moments(inputs: Array, channels: int) -> Array:
    """Return the inputs' second moments, as [block, value, value]."""
    blocks = _in_blocks(inputs, channels)
    blocks = blocks.reshape(len(inputs), -1, blocks.shape[-1]).swapaxes(0, 1)
    return np.asarray(blocks.swapaxes(1, 2) @ blocks)


def _feedback(moments: Array, rows: int) -> Array:
    """Return, as [block, j, i], how much of weight i's error weight j takes on."""
    length = moments.shape[1]
    diagonal = np.einsum("bii->bi", moments)
    # The fewer the rows, the less their correlations can be trusted.
    # With fewer rows than weights, an input that was silent may not be so on the next one.
    unseen = 1e-4 + 0.25 * max(1 - rows / length, 0)
    diagonal += (
        (0.01 + 0.25 * length / rows) * diagonal + unseen * diagonal.mean(1, keepdims=True) + 1e-12
    )
    upper = _cholesky(moments[:, ::-1, ::-1])[:, ::-1, ::-1]
    return np.ascontiguousarray((upper / np.einsum("bii->bi", upper)[:, None]).swapaxes(1, 2))


def _cholesky(matrices: Array) -> Array:
    """Factor a few columns at a time, so that most of the work is products in float32.

    numpy's own works in float64, and scipy's has a second pool of threads that stalls numpy's.
    """
    lower = np.zeros(matrices.shape, matrices.dtype)
    for start in range(0, matrices.shape[1], _CHUNK):
        chunk, done = slice(start, start + _CHUNK), lower[:, start:, :start]
        panel = matrices[:, start:, chunk] - done @ done[:, :_CHUNK].swapaxes(1, 2)
        corner = lower[:, chunk, chunk] = np.linalg.cholesky(panel[:, :_CHUNK])
        if panel.shape[1] > _CHUNK:
            lower[:, chunk.stop :, chunk] = panel[:, _CHUNK:] @ np.linalg.inv(corner).swapaxes(1, 2)
    return lower


def _round(targets: Array, feedback: Array, pair_safe: bool) -> Array:
    quantized, errors = np.empty_like(targets), np.empty_like(targets)
    for start in range(0, targets.shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        aims = targets[:, chunk] + feedback[:, chunk, :start] @ errors[:, :start]
        for j in range(start, start + aims.shape[1]):
            aim = aims[:, j - start] + (feedback[:, j, None, start:j] @ errors[:, start:j])[:, 0]
            nearest = np.rint(aim)
            if pair_safe and j % 2:
                last = quantized[:, j - 1]
                nearest = np.minimum(np.maximum(nearest + last, -PAIR_LIMIT), PAIR_LIMIT) - last
            quantized[:, j] = np.minimum(np.maximum(nearest, -127), 127)
            errors[:, j] = targets[:, j] - quantized[:, j]
    return quantized
