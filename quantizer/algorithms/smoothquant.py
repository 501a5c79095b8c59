"""SmoothQuant moves part of the size of large input channels into the weight."""

import numpy as np

from ..forms import FormSpec
from ..graph.basics import Array
from .local_error import Product, clipping_error, product_error

_STRENGTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MUST_LEAVE = 0.8  # of the error, to be worth a pass over the input
_ENOUGH_ROWS, _SURPRISING = 1000, 4
_QUIETEST = 1e-3  # of the largest channel: one that was silent at warm-up may not stay so


def choose_smoothing(product: Product, spec: FormSpec) -> Array | None:
    """Return input peak^a / weight peak^(1 - a) for each channel, at the best strength a."""
    inputs, weights = np.abs(product.inputs.real).max(0), np.abs(product.weights).max(0)
    if not (inputs.any() and weights.any()):
        return None
    is_scarce = product.count < _ENOUGH_ROWS and product.halves[1].any()
    floor = max(_QUIETEST * inputs.max(), _surprise(product.halves) if is_scarce else 0)
    weights = np.maximum(weights / weights.max(), _QUIETEST)

    def factors(peaks: Array, strength: float) -> Array:
        shares = np.maximum(peaks, floor) / inputs.max()
        return np.asarray(shares**strength / weights ** (1 - strength), np.float32)

    def error(strength: float) -> float:
        rounding = product_error(product, spec, factors(inputs, strength))
        return rounding + clipping_error(product, spec, factors(product.halves, strength))

    plain = product_error(product, spec, None) + clipping_error(product, spec, np.ones(1))
    least, strength = min((error(strength), strength) for strength in _STRENGTHS)
    return factors(inputs, strength) if least < _MUST_LEAVE * plain else None


def _surprise(halves: Array) -> float:
    """Estimate how large a quiet channel may get, from how the halves of the data differ."""
    low, high = np.sort(halves, axis=0)
    return float(high[high > _SURPRISING * low].max(initial=0) / _SURPRISING)
