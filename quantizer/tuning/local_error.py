"""The error that a form adds at a layer's own output, reckoned from the steps of its grids.

Rounding to a step adds noise of variance step^2 / 12. The figure ranks a layer's forms; how much
the layer matters to the model is measured elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.choices import Form
from ..core.graphs import Array
from ..forms import BLOCK
from ..ops.op import Op
from ..propagation import QuantParams, activation_params, to_rows, weight_params
from .layer_inputs import LayerInput

_ROWS, _OUTPUTS = 512, 256  # enough to estimate from
_ROUNDING_GAIN = 0.5  # what error-compensating rounding usually leaves of the weights' noise


@dataclass(frozen=True)
class Product:
    """Samples of one input, [row, value], and of the weights that multiply it, [output, value]."""

    seen: LayerInput
    inputs: Array
    weights: Array


def sample_product(ops: Sequence[Op], seen: LayerInput) -> Product:
    matrices = [
        np.moveaxis(op.weight(), op.axis, -2).reshape(-1, seen.stored.shape[2]) for op in ops
    ]
    weights = np.concatenate([rows[:: -(-len(rows) // _OUTPUTS)] for rows in matrices])
    return Product(seen, seen.rows(_ROWS)[:, 0].astype(np.float64), weights)


def product_error(product: Product, form: Form, smoothing: Array | None) -> float:
    factors = np.float32(1) if smoothing is None else smoothing
    inputs, weights = product.inputs / factors, product.weights * factors
    pair_safe = form.is_integer and form is not Form.BLOCKWISE
    steps = weight_params(weights, 0, pair_safe=pair_safe).scale.astype(np.float64)
    from_weights = _ROUNDING_GAIN * np.mean(steps**2) * np.mean(inputs**2, axis=0).sum()
    gains = np.mean(np.square(weights, dtype=np.float64), axis=0)
    input_steps = _input_steps(product, inputs, form, smoothing)
    return float(from_weights + np.mean(input_steps**2 * (inputs != 0), axis=0) @ gains) / 12


def input_grid(product: Product, form: Form, smoothing: Array | None) -> QuantParams | None:
    """A static input's grid. For scales found row by row, the zero point that suits the rows."""
    factors = 1 if smoothing is None else smoothing
    if form is Form.STATIC:
        extremes = product.seen.real / factors
        return activation_params(float(extremes.min()), float(extremes.max()))
    if form is not Form.DYNAMIC_ROW:
        return None
    inputs = product.inputs / factors
    low, high = inputs.min(1), inputs.max(1)
    choices = (128, 96, 160, 64, 192, 32, 16, 8)
    return QuantParams(
        1, min(choices, key=lambda z: np.sum(_row_steps(low, high, z) ** 2)), origin="observed"
    )


def _row_steps(low: Array, high: Array, zero_point: int) -> Array:
    return np.asarray(np.maximum(high / (255 - zero_point), -low / zero_point))


def _input_steps(product: Product, inputs: Array, form: Form, smoothing: Array | None) -> Array:
    grid = input_grid(product, form, smoothing)
    if form is Form.STATIC and grid is not None:
        # Later inputs may leave the range, the more so the fewer feeds it was taken from.
        return np.asarray(float(grid.scale) * (1 + 8 / len(product.seen.real)))
    if grid is not None:
        return _row_steps(inputs.min(1), inputs.max(1), grid.zero_point)[:, None]
    if form is Form.DYNAMIC:
        extremes = product.seen.padded / (1 if smoothing is None else smoothing)
        widths = extremes.max((1, 2), initial=0) - extremes.min((1, 2), initial=0)
        return np.asarray(np.sqrt(np.mean(np.square(widths, dtype=np.float64))) / 255)
    if form is Form.BLOCKWISE:
        peaks = np.maximum.reduceat(np.abs(inputs), np.arange(0, inputs.shape[1], BLOCK), axis=1)
        return np.asarray(np.repeat(peaks, BLOCK, axis=1)[:, : inputs.shape[1]] / 127)
    return np.zeros(())


def conv_error(
    op: Op, seen: LayerInput, weight: QuantParams, grids: Sequence[QuantParams]
) -> float:
    """`grids` are those of the input and the output, or none for a Conv in float arithmetic."""
    inputs = seen.rows(_ROWS).astype(np.float64)
    power = np.mean(inputs**2, axis=0).sum(1)
    steps = np.broadcast_to(weight.scale, len(op.weight())).reshape(len(power), -1)
    error = _ROUNDING_GAIN * np.mean(steps.astype(np.float64) ** 2 * power[:, None])
    if grids:
        gain = np.mean(np.square(to_rows(op.weight()[:_OUTPUTS], 0), dtype=np.float64).sum(1))
        error += (
            float(grids[0].scale) ** 2 * gain * np.mean(inputs != 0) + float(grids[1].scale) ** 2
        )
    return float(error) / 12
