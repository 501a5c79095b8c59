"""Smoothing: large input channels set the step for all, so the weight takes part of them."""

import numpy as np

from ..core.graphs import Array
from ..forms import FormSpec
from .local_error import Product, product_error

_STRENGTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MUST_LEAVE = 0.8  # of the error, to be worth a pass over the input
_ENOUGH_ROWS, _SURPRISING = 1000, 4
_QUIETEST = 1e-3  # of the largest channel: one that was silent at warm-up may not stay so


def choose_smoothing(product: Product, spec: FormSpec) -> Array | None:
    """For each input channel, input peak^a / weight peak^(1 - a), at the best strength a."""
    peaks = np.abs(product.inputs.real).max(0), np.abs(product.weights).max(0)
    if not all(peak.any() for peak in peaks):
        return None
    inputs, weights = (np.maximum(peak / peak.max(), _QUIETEST) for peak in peaks)
    if product.count < _ENOUGH_ROWS and product.inputs.feeds > 1:
        inputs = np.maximum(inputs, _surprise(product.halves) / peaks[0].max())
    candidates = [(inputs**a / weights ** (1 - a)).astype(np.float32) for a in _STRENGTHS]
    errors = [product_error(product, spec, factors) for factors in candidates]
    pays = min(errors) < _MUST_LEAVE * product_error(product, spec, None)
    return candidates[int(np.argmin(errors))] if pays else None


def _surprise(halves: Array) -> float:
    """How loud a quiet channel may get, going by what each half of the feeds did not foresee."""
    low, high = np.sort(halves, axis=0)
    return float(high[high > _SURPRISING * low].max(initial=0) / _SURPRISING)
