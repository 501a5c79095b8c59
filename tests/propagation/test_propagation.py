"""Weight scales, and the spreading of scales between tensors."""

import numpy as np
import pytest
from helpers import batches, build, normal, sqnr, weights
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from quantizer import QuantizerConfig, QuantParams, quantize
from quantizer.propagation import (
    Join,
    Link,
    QuantSpec,
    find_groups,
    from_rows,
    is_pair_safe,
    make_room_for_bias,
    propagate,
    recurrent_params,
    to_rows,
    weight_params,
)

UINT8 = QuantSpec(8, signed=False, symmetric=False)

# The GRU test case of PaddlePaddle's scale propagation, in ONNX's layout.
GRU_W = np.float32([[
    [0.04347931, 0.01707571, 0.40393898], [-0.5643393, 0.12741385, 0.884427],
    [0.7551297, 0.15419468, -0.5853097], [0.26713502, 0.66127586, 0.5840954],
    [0.8055306, 0.46821925, 0.9170512], [0.91144973, 0.9665961, 0.98245513],
]])  # fmt: skip
GRU_R = np.float32([[
    [0.42484227, 0.03325734], [-0.9025513, 0.92331886], [0.17087583, 0.32630175],
    [0.8403284, 0.41691914], [0.99848574, 0.06707559], [0.3504407, 0.62239844],
]])  # fmt: skip
GRU_INVERSE_THRESHOLDS = [[2.35381475, 1.08304947, 1.32427582, 1.19001095, 1.00151656, 1.01785819]]


def fast(model, feeds, **options):
    return quantize(model, QuantizerConfig(effort="fast", progress=False, **options), feeds)


@pytest.mark.parametrize(
    ("op", "x", "y", "shape", "axis"),
    [
        ("Conv", (1, 4, 6, 6), "1,4,6,6", (4, 4, 1, 1), 0),
        ("ConvTranspose", (1, 4, 6, 6), "1,4,6,6", (4, 4, 1, 1), 1),
        ("MatMul", (16, 4), "16,4", (4, 4), 1),
        ("Gemm", (16, 4), "16,4", (4, 4), 1),
        ("Gemm <transB = 1>", (16, 4), "16,4", (4, 4), 0),
    ],
)
def test_scales_follow_the_output_channels_of_a_square_weight(op, x, y, shape, axis):
    gains = np.float32([1, 10, 100, 1000])
    w = np.sign(normal(*shape)) * gains.reshape([-1 if i == axis else 1 for i in range(len(shape))])
    model = build(f"g (float[{y}] x) => (float[{y}] y) {{ y = {op} (x, w) }}", w=w)
    result = fast(model, batches(*x), min_sqnr_db=0)
    params = result.scales["w"]
    assert (params.axis, params.dtype, params.zero_point) == (axis, "int8", 0)
    assert np.isin(np.round(params.scale * 127 / gains, 3), [1, 2]).all()


@given(st.data(), array_shapes(min_dims=2, max_dims=5, max_side=4), st.booleans())
def test_any_weight_becomes_pair_safe_without_clipping(data, shape, per_channel):
    w = data.draw(arrays(np.float32, shape, elements=st.floats(-1024, 1024, width=32)))
    axis = data.draw(st.integers(0, len(shape) - 1))
    params = weight_params(w, axis, per_channel=per_channel, pair_safe=True)
    codes = params.quantize(w)
    for row in to_rows(codes, axis).astype(int):
        assert all(abs(a + b) <= 128 for a, b in zip(row[::2], row[1::2], strict=False))
    assert is_pair_safe(to_rows(codes, axis))
    assert (np.abs(params.dequantize(codes) - w) <= 0.5001 * params.steps(w.ndim)).all()
    assert np.array_equal(from_rows(to_rows(w, axis), shape, axis), w)


def test_a_filter_is_summed_with_its_input_channel_fastest():
    assert to_rows(np.arange(6).reshape(1, 2, 3), 0).tolist() == [[0, 3, 1, 4, 2, 5]]


def test_the_bound_costs_only_where_a_pair_needs_it():
    w = np.float32([[1, -1, 1], [1, 1, 0], [0, 1, 1]])
    assert np.allclose(weight_params(w, 0, pair_safe=True).scale * 127, [1, 2, 1])
    assert not is_pair_safe(weight_params(w, 0).quantize(w))


def test_a_large_bias_widens_only_its_own_step():
    params = weight_params(np.float32([[1e-9], [1]]), 0)
    roomy = make_room_for_bias(params, np.float32([5, 5]), 0.01)
    assert 5 / (0.01 * roomy.scale[0]) < 2**31
    assert roomy.scale[1] == params.scale[1]


def gru_scales(algo):
    text = "g (float[5,2,3] x) => (float[5,1,2,2] y) { y = GRU <hidden_size = 2> (x, w, r) }"
    model = build(text, w=GRU_W, r=GRU_R)
    return fast(model, batches(5, 2, 3), rules={"GRU": {"W": algo, "R": algo}}).scales


def test_paddles_gru_case():
    scales = gru_scales("MAX_CH_RNN")
    for params in (recurrent_params(GRU_W, GRU_R), scales["w"], scales["r"]):
        np.testing.assert_allclose(1 / (127 * params.scale), GRU_INVERSE_THRESHOLDS, atol=1e-6)


def test_max_ch_gives_each_recurrent_matrix_its_own_scales():
    scales = gru_scales("MAX_CH")
    np.testing.assert_allclose(scales["w"].scale * 127, np.abs(GRU_W).max(-1), rtol=1e-6)
    np.testing.assert_allclose(scales["r"].scale * 127, np.abs(GRU_R).max(-1), rtol=1e-6)


def test_directions_have_scales_of_their_own():
    params = recurrent_params(*(np.concatenate([w, 10 * w]) for w in (GRU_W, GRU_R)))
    np.testing.assert_allclose(params.scale[1], 10 * params.scale[0], rtol=1e-6)


@pytest.mark.parametrize("start", "abcd")
def test_a_scale_spreads_both_ways(start):
    links = [Link("c", "d"), Link("a", "b"), Link("b", "c"), Link("far", "away")]
    scales = propagate({start: QuantParams(0.5, 7)}, links)
    assert {n: (p.scale, p.zero_point) for n, p in scales.items()} == dict.fromkeys(
        "abcd", (0.5, 7)
    )
    assert [n for n, p in scales.items() if p.origin != "propagated"] == [start]
    groups = find_groups(links)
    assert groups["a"] == groups["d"] != groups["far"]


def test_the_input_wins_and_known_scales_stay():
    scales = propagate({"a": QuantParams(1), "c": QuantParams(2)}, [Link("a", "b"), Link("b", "c")])
    assert [scales[name].scale for name in "abc"] == [1, 1, 2]


def test_a_scalar_multiply_scales_the_step_both_ways():
    scales = propagate({"b": QuantParams(1)}, [Link("a", "b", 4), Link("b", "c", 0.5)])
    assert [scales[name].scale for name in "abc"] == [0.25, 1, 0.5]


def test_a_concat_covers_its_inputs_and_the_scale_goes_on():
    known = {"a": UINT8.for_range(-3, 1), "b": UINT8.for_range(0, 5)}
    joins = [Join(("a", "b"), "c", UINT8), Join(("d", "a"), "e", UINT8)]
    scales = propagate(known, [Link("c", "d")], joins)
    np.testing.assert_allclose(scales["e"].range, (-3, 5), atol=8 / 255)


def test_a_concat_hands_its_scale_back_to_inputs_without_one():
    known = {"a": QuantParams(1), "c": QuantParams(2)}
    scales = propagate(known, [Link("z", "b")], [Join(("a", "b"), "c", UINT8)])
    assert [scales[name].scale for name in "abz"] == [1, 2, 2]


def test_scales_spread_through_a_model():
    model = build(
        """g (float[2,4,8,8] x) => (float[2,4,8,8] y) {
            t = Transpose <perm = [0,1,3,2]> (x)
            a = Conv (t, w1)
            b = Conv (t, w2)
            p = Transpose <perm = [0,1,3,2]> (a)
            m = Mul (p, k)
            c = Concat <axis = 1> (m, b)
            y = Conv (c, w3)
        }""",
        **{"w1": weights(4, 4, 1, 1), "w2": weights(4, 4, 1, 1, seed=1), "k": 4.0},
        w3=weights(4, 8, 1, 1),
    )
    feeds = batches(2, 4, 8, 8)
    result = fast(model, feeds)
    scales = result.scales
    assert scales["x"].scale == scales["t"].scale
    assert scales["m"].scale == 4 * scales["p"].scale == 4 * scales["a"].scale
    assert scales["c"].range == scales["m"].range
    assert sqnr(model, result.model, feeds) > 25
