"""Warm-up data that says nothing about the model."""

import numpy as np
import pytest
from helpers import build, weights

from quantizer import QuantizerConfig, QuantizerWarning, quantize


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_all_zero_batches_give_a_warning(effort):
    model = build(
        "g (float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=weights(128, 128)
    )
    config = QuantizerConfig(effort=effort, timing=False, progress=False)
    with pytest.warns(QuantizerWarning, match="all zero"):
        quantize(model, config, [{"x": np.zeros((64, 128), np.float32)}] * 4)
