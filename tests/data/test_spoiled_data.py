"""A bad value in the warm-up data is no fault of the model."""

import numpy as np
import pytest
from helpers import batches, build, weights

from quantizer import QuantizerConfig, quantize


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("position", [0, 3])
def test_one_bad_value_does_not_cost_the_integer_forms(value, position):
    model = build(
        "g (float[n,32,16,16] x) => (float[n,32,14,14] y) { y = Conv(x, w) }",
        w=weights(32, 32, 3, 3),
    )
    feeds = batches(2, 32, 16, 16)
    feeds[position]["x"].flat[3] = value
    result = quantize(model, QuantizerConfig(timing=False, progress=False), feeds)
    assert result.plan.ops[0].form.is_integer
