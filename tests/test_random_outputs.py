"""Models that draw random numbers."""

import pytest
from helpers import batches, build, weights

from quantizer import QuantizerConfig, QuantizerWarning, quantize


def test_the_warning_blames_the_random_op():
    model = build(
        """g (float[n,128] x) => (float[n,128] y)
           { a = MatMul(x, w)  e = RandomNormalLike(a)  y = Add(a, e) }""",
        w=weights(128, 128),
    )
    with pytest.warns(QuantizerWarning) as caught:
        quantize(model, QuantizerConfig(timing=False, progress=False), batches(64, 128))
    assert "RandomNormalLike" in str(caught[0].message)
