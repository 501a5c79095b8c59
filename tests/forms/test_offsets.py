"""A blockwise layer moves its input's offset into its bias."""

import numpy as np
from helpers import build, normal, op_types, sqnr, untimed, weights


def test_an_input_that_is_mostly_its_mean_loses_nothing_to_that_mean():
    model = build(
        "g (float[1,2048] x) => (float[1,1100] y) { y = MatMul(x, w) }", w=weights(2048, 1100)
    )
    mean = 30 * normal(1, 2048, seed=999)
    feeds = [{"x": mean + normal(1, 2048, seed=seed)} for seed in range(128)]
    result = untimed(model, feeds[:120])
    assert result.plan.ops[0].form == "blockwise"
    assert op_types(result.model)["Sub"] == 1
    # Rounding the mean too would give about 42 dB.
    assert sqnr(model, result.model, feeds[120:]) > 60
    assert sqnr(model, result.model, [{"x": np.zeros((1, 2048), "f") - mean}]) > 30
