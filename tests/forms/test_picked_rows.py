"""An integer product computes only the rows that a mask picks from it, with the same results."""

from unittest.mock import patch

import numpy as np
import onnx
import pytest
from helpers import build, normal, session, untimed, weights

PICK = "found = NonZero(mask)  kept = Squeeze(found, first)"
BOTH = "y = Gather<axis=1>(k, kept)  z = Gather<axis=1>(v, kept)"
SPREAD = """length = Shape(mask)  target = Concat<axis=0>(length, one)
            wide = Expand(k, target)  y = Gather<axis=1>(wide, kept)  z = Identity(v)"""
FIRSTS = {"static": "a = Tanh(x)", "dynamic_row": "a = Neg(x)"}  # which lead tuning to each form


def products(form, tail):
    return build(
        f"""g (float[n,t,256] x, bool[m] mask) => (float[?,?,?] y, float[?,?,?] z) {{ {FIRSTS[form]}
            [keys] h = MatMul(a, u)  k = Add(h, bias)  v = MatMul(a, w)  {PICK}  {tail} }}""",
        **{"u": weights(256, 256), "w": weights(256, 256, seed=1), "bias": normal(256)},
        **{"first": [0], "one": [1]},
    )


def call(batch=2, tokens=8, seen=3, seed=0, length=None):
    return {"x": normal(batch, tokens, 256, seed=seed), "mask": np.arange(length or tokens) < seen}


def tuned(model):
    return untimed(model, [call(seed=i) for i in range(16)], prefer="speed")


def rows_multiplied(model):
    """Return how many of the positions of `call()` each integer product gets."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    inputs = [node.input[0] for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(inputs))
    return sorted(session(model).run([name], call())[0].shape[1] for name in inputs)


@pytest.mark.parametrize("form", ["static", "dynamic_row"])
@pytest.mark.parametrize(
    ("tail", "rows"),
    [
        (BOTH, [3, 3]),
        (SPREAD, [3, 8]),
        ("y = Gather<axis=1>(k, kept)  z = Add(k, v)", [8, 8]),
        ("y = Gather<axis=2>(k, kept)  z = Gather<axis=-1>(v, kept)", [8, 8]),
    ],
    ids=["both", "expanded", "read elsewhere", "channels"],
)
def test_only_the_picked_rows_are_multiplied(form, tail, rows):
    result = tuned(products(form, tail))
    assert {op.form for op in result.plan.ops if op.op_type == "MatMul"} == {form}
    assert rows_multiplied(result.model) == rows
    with patch("quantizer.forms.picked_rows._is_masked_gather", return_value=False):
        whole = tuned(products(form, tail)).model
    calls = [call(), call(1, 1, 1), call(3, 20, 20), call(seen=0), call(batch=0)]
    for feed in calls + [call(tokens=1, length=5)] * (tail == SPREAD):
        for got, want in zip(
            *(session(m).run(None, feed) for m in (result.model, whole)), strict=True
        ):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, atol=1e-5)
