"""Behind an activation with a floor, `dynamic_row` does not search for each row's minimum."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import batches, build, kernels, normal, sqnr, untimed, weights

from quantizer.ops.floors import floor_of

GELU = "d = Div(h, root)  e = Erf(d)  g = Add(e, one)  m = Mul(h, g)  z = Mul(m, half)"
TANH_GELU = """p = Pow(h, three)  c = Mul(p, cubic)  s = Add(h, c)  i = Mul(s, slope)  t = Tanh(i)
               g = Add(t, one)  m = Mul(h, half)  z = Mul(m, g)"""


def mlp(activation, gain):
    return build(
        f"""g (float[n,64] x) => (float[n,64] y)
            {{ a = MatMul(x, u)  h = Add(a, bias)  {activation}  [last] y = MatMul(z, w) }}""",
        **{"u": gain * weights(64, 512), "bias": gain * normal(512), "w": weights(512, 64)},
        **{
            "root": 2**0.5,
            "one": 1.0,
            "half": 0.5,
            "three": 3.0,
            "cubic": 0.044715,
            "slope": 0.798,
        },
    )


@pytest.mark.parametrize(
    ("activation", "gain", "searches"),
    [
        (GELU, 1, 0),
        (TANH_GELU, 1, 0),
        ("z = Relu(h)", 1, 0),
        ("s = Sigmoid(h)  z = Mul(h, s)", 1, 0),
        (GELU, 0.01, 1),  # its rows stay far above the floor
        ("s = Sigmoid(h)  z = Mul(a, s)", 1, 1),
        ("r = Relu(h)  z = Mul(r, bias)", 1, 1),
        ("z = Mul(h, half)", 1, 1),
    ],
)
def test_a_floor_that_the_rows_reach_replaces_their_minimum(activation, gain, searches):
    model = mlp(activation, gain)
    result = untimed(model, batches(256, 64), prefer="speed")
    assert kernels(result.model)["ReduceMin"] == 1 + searches
    for loudness in (1,) if searches else (0.01, 1, 100):
        assert sqnr(model, result.model, [{"x": loudness * normal(32, 64, seed=99)}]) > 30
    assert result.session().run(None, {"x": normal(0, 64)})[0].shape == (0, 64)


def test_a_function_that_keeps_falling_has_no_floor():
    """As where 32-bit audio is scaled down, so that even a huge input gives a small value."""
    model = build(
        "g (float[n,512] x) => (float[n,512] y) { z = Div(x, full)  y = MatMul(z, w) }",
        full=2.0**31,
        w=weights(512, 512),
    )
    assert floor_of(ir.from_proto(model).graph[0].outputs[0]) == -np.inf


@pytest.mark.parametrize("body", ["d = Add(x, one)  y = Div(x, d)", "y = Pow(x, minus)"])
def test_a_function_with_a_pole_has_no_floor(body):
    model = build(f"g (float[n] x) => (float[n] y) {{ {body} }}", one=1.0, minus=-1.0)
    assert floor_of(ir.from_proto(model).graph.outputs[0]) == -np.inf
