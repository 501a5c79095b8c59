"""The error that a form adds at a layer's own output, reckoned from the steps of its grids.

Rounding to a step adds noise of variance step^2 / 12. The figure ranks a layer's forms; how much
the layer matters to the model is measured elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.graphs import Array
from ..forms import FormSpec, Inputs
from ..ops.op import Op
from ..propagation import QuantParams, to_rows, weight_params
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


def smoothed_inputs(product: Product, smoothing: Array | None) -> Inputs:
    factors = np.float32(1) if smoothing is None else smoothing
    seen = product.seen
    return Inputs(product.inputs / factors, seen.real / factors, seen.padded / factors)


def product_error(product: Product, spec: FormSpec, smoothing: Array | None) -> float:
    inputs = smoothed_inputs(product, smoothing)
    weights = product.weights if smoothing is None else product.weights * smoothing
    steps = weight_params(weights, 0, pair_safe=spec.pair_safe).scale.astype(np.float64)
    from_weights = _ROUNDING_GAIN * np.mean(steps**2) * np.mean(inputs.rows**2, axis=0).sum()
    gains = np.mean(np.square(weights, dtype=np.float64), axis=0)
    from_inputs = np.mean(spec.input_steps(inputs) ** 2 * (inputs.rows != 0), axis=0) @ gains
    return float(from_weights + from_inputs) / 12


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
