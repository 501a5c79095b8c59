"""Estimates, from its scales, the error that a form adds at a layer's own output.

Rounding to a step adds noise of variance step^2 / 12. The figure ranks a layer's forms; how much
the layer matters to the model is measured elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..forms import FormSpec, Inputs, weight_spec
from ..graph.basics import Array
from ..ops.floors import floor_of
from ..ops.op import Op
from ..plan import LONG_BLOCK
from ..propagation import QuantParams, to_rows, weight_params
from ..statistics.layer_inputs import LayerInput

_ROWS, _OUTPUTS, _FEEDS = 256, 128, 32  # enough to estimate from
_CENTRED_ERROR, _FEWEST_FOR_OFFSET = 0.8, 64  # to be worth a pass over the input; rows
_ROUNDING_GAIN = 0.5  # what error-compensating rounding usually leaves of the weights' noise


@dataclass(frozen=True)
class Product:
    """Holds samples of one input, and of the weights that multiply it, as [output, value].

    `halves` are the channels' peaks in each half of the feeds, and `count` is that of all rows.
    """

    inputs: Inputs
    weights: Array
    halves: Array
    count: int
    op: Op  # one of the layers, for what the target's kernels take
    offset: Array | None = None  # that was taken from the inputs

    @cached_property
    def input_power(self) -> Array:
        return _mean_squares(self.inputs.rows)

    @cached_property
    def weight_power(self) -> Array:
        return _mean_squares(self.weights)

    @cached_property
    def filled(self) -> Array:
        """Return 1 where a row's value is not zero. Zero is always quantized exactly."""
        return np.asarray(self.inputs.rows != 0, np.float64)


def sample_product(ops: Sequence[Op], seen: LayerInput) -> Product:
    rows, ends = seen.rows(_ROWS)[:, 0], seen.ends()
    matrices = [np.moveaxis(op.weight(), op.axis, -2).reshape(-1, rows.shape[1]) for op in ops]
    weights = np.concatenate([each[:: -(-len(each) // _OUTPUTS)] for each in matrices])
    real = ends[:, 0]
    halves = np.stack([np.abs(half).max((0, 1), initial=0) for half in (real[::2], real[1::2])])
    if seen.calibrated is not None:
        real = np.concatenate([real, seen.calibrated[None]])
    extremes = np.stack([real[:, 0].min(0), real[:, 1].max(0)])
    padded, floor = ends[:: -(-len(ends) // _FEEDS), 1], floor_of(ops[0].data[0])
    inputs = Inputs(rows, extremes, padded, seen.margin, ops[0].activation_spec, floor)
    return Product(inputs, weights, halves, len(seen), ops[0])


def centred(product: Product, spec: FormSpec) -> Product:
    """Return the product less each input channel's usual value, if that clearly lessens its error.

    The median is taken, since the first token of a sequence may be thousands of times larger.
    """
    if len(product.inputs.rows) < _FEWEST_FOR_OFFSET:
        return product
    own, offset = product.inputs, np.median(product.inputs.rows, axis=0)
    inputs = replace(own, rows=own.rows - offset, real=own.real - offset)
    moved = replace(product, inputs=inputs, offset=offset)
    pays = product_error(moved, spec, None) < _CENTRED_ERROR * product_error(product, spec, None)
    return moved if pays else product


def smoothed_inputs(product: Product, smoothing: Array | None) -> Inputs:
    own, factors = product.inputs, np.float32(1) if smoothing is None else smoothing
    rows, real, padded = (each / factors for each in (own.rows, own.real, own.padded))
    return replace(
        own, rows=rows, real=real, padded=padded, floor=float(np.min(own.floor / factors))
    )


def product_error(product: Product, spec: FormSpec, smoothing: Array | None) -> float:
    inputs = smoothed_inputs(product, smoothing)
    weights = product.weights if smoothing is None else product.weights * smoothing
    pair_safe = spec.pair_safe and product.op.pair_safe
    params = weight_params(weights, 0, weight_spec(product.op, spec.form), pair_safe=pair_safe)
    steps = params.scale.astype(np.float64)
    squares = 1.0 if smoothing is None else np.square(smoothing, dtype=np.float64)
    from_weights = _ROUNDING_GAIN * np.mean(steps**2) * np.sum(product.input_power / squares)
    noise = np.broadcast_to(np.square(spec.input_scales(inputs), dtype=float), inputs.rows.shape)
    by_channel = np.einsum("rc,rc->c", noise, product.filled) / len(noise)
    from_inputs = np.sum(by_channel * product.weight_power * squares)
    return float(from_weights + from_inputs) / 12


def long_block_error(product: Product, spec: FormSpec, smoothing: Array | None) -> float:
    """Return by what factor long blocks of inputs raise the error, over short ones."""
    long = replace(product, inputs=replace(product.inputs, block=LONG_BLOCK))
    short = product_error(product, spec, smoothing)
    return product_error(long, spec, smoothing) / short if short else 1.0


def clipping_error(product: Product, spec: FormSpec, factors: Array) -> float:
    """Return the error from what each half of the feeds holds beyond the other half's range.

    Smoothing takes every channel near the end of a fixed range, where new data crosses it.
    """
    if not spec.calibrated or not product.halves[1].any():
        return 0.0
    limits = (product.halves / factors).max(1, keepdims=True) * factors
    beyond = np.maximum(product.halves[::-1] - limits, 0)
    # Both halves together are crossed half as often as one.
    return float(np.sum(_mean_squares(beyond) * product.weight_power)) / product.count


def _mean_squares(rows: Array) -> Array:
    return np.asarray(np.einsum("r...,r...->...", rows, rows, dtype=np.float64) / len(rows))


def conv_error(
    op: Op, seen: LayerInput, weight: QuantParams, activations: Sequence[QuantParams]
) -> float:
    """Estimate a Conv's error at its own output.

    `activations` are the parameters of its input and output, as far as the Conv rounds them.
    """
    inputs = seen.rows(_ROWS)
    power = _mean_squares(inputs).sum(1)
    steps = np.broadcast_to(weight.scale, len(op.weight())).reshape(len(power), -1)
    error = _ROUNDING_GAIN * np.mean(steps.astype(np.float64) ** 2 * power[:, None])
    if activations:
        gain = np.mean(np.square(to_rows(op.weight()[:_OUTPUTS], 0), dtype=np.float64).sum(1))
        error += float(activations[0].scale) ** 2 * gain * np.mean(inputs != 0)
        error += sum(float(each.scale) ** 2 for each in activations[1:])
    return float(error) / 12
