"""Rounding, bias correction, smoothing and equalization: each helps, and none breaks a bound."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import batches, build, normal, op_types, session, sqnr, weights
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from quantizer import QuantizerConfig, quantize
from quantizer.algorithms.bias_correction import corrected_bias, mean_error
from quantizer.algorithms.gptq import _cholesky, gptq_round, learn_feedback
from quantizer.passes.channel_groups import equalization_step, find_channel_groups
from quantizer.passes.source import apply_steps, load_source
from quantizer.planning import Ranges, read_graph
from quantizer.propagation import is_pair_safe, to_rows
from quantizer.statistics.layer_inputs import sample_inputs


def tuned(model, feeds, **options):
    return quantize(model, QuantizerConfig(timing=False, progress=False, **options), feeds)


def graph_of(model):
    return read_graph(load_source(model), QuantizerConfig(progress=False))


def correlated(rows, groups, width, seed):
    shared = normal(rows, groups, 2, seed=seed) @ normal(2, width, seed=seed)
    return shared + normal(rows, groups, width, seed=seed + 1, std=0.1)


def check_rounding(groups, channels, taps, pair_safe, seed):
    width = channels * taps
    inputs, targets = correlated(300, groups, width, seed), normal(groups, 24, width, seed=seed)
    sums = np.abs(targets[..., :-1:2] + targets[..., 1::2]).max(-1, keepdims=True, initial=0)
    targets *= 127 / np.maximum(np.abs(targets).max(-1, keepdims=True), sums * pair_safe)
    before = inputs.copy()
    codes = gptq_round(targets, learn_feedback(inputs, channels), channels, pair_safe)
    assert (codes.dtype, codes.shape) == (np.int8, targets.shape)
    assert np.array_equal(inputs, before)
    assert codes.min() >= -127
    assert not pair_safe or is_pair_safe(codes)
    ours, nearest = (
        np.square(np.einsum("rgv,gov->rgo", inputs, targets - c)).sum()
        for c in (codes, np.rint(targets))
    )
    assert width < 12 or ours < 0.8 * nearest


@given(st.integers(1, 3), st.integers(1, 33), st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_rounding_beats_the_nearest_and_stays_pair_safe(groups, channels, taps, pair_safe, seed):
    check_rounding(groups, channels, taps, pair_safe, seed)


@pytest.mark.parametrize(("groups", "channels", "taps"), [(1, 1153, 1), (2, 129, 9), (1, 257, 9)])
def test_rounding_in_several_blocks(groups, channels, taps):
    check_rounding(groups, channels, taps, True, 0)


@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_rounding_at_the_bound_with_degenerate_inputs(size):
    targets = np.full((1, 4, 65), 63.9, np.float32)
    codes = gptq_round(
        targets, learn_feedback(np.full((64, 1, 65), size, np.float32), 65), 65, True
    )
    assert is_pair_safe(codes)
    assert np.abs(codes - targets).max() < 3


@pytest.mark.parametrize(
    ("attributes", "x_shape", "w_shape"),
    [
        ("strides=[2], pads=[2,1]", (2, 3, 11), (4, 3, 3)),
        ("dilations=[2,1], strides=[1,3], pads=[1,0,2,1]", (2, 4, 7, 8), (5, 4, 3, 2)),
        ("group=2, pads=[1,1,1,1]", (1, 6, 5, 5), (4, 3, 3, 3)),
        ("group=4, strides=[2,2]", (1, 4, 7, 7), (8, 1, 3, 3)),
        ("group=2, dilations=[1,2,1], strides=[2,1,1]", (2, 4, 5, 6, 4), (6, 2, 2, 3, 2)),
        ('auto_pad="VALID"', (1, 3, 5, 5), (4, 3, 2, 2)),
        ('auto_pad="SAME_UPPER", strides=[2,2]', (1, 3, 6, 7), (4, 3, 3, 3)),
        ('auto_pad="SAME_LOWER"', (1, 3, 2, 5), (4, 3, 2, 2)),
    ],
)
def test_patches_times_weight_rows_are_the_conv_outputs(attributes, x_shape, w_shape):
    w, feeds = weights(*w_shape), batches(*x_shape, count=1)
    model = build(
        f"""g (float{list(x_shape)} x) => (float[{",".join("?" * len(x_shape))}] y)
            {{ [conv] y = Conv<{attributes}>(x, w) }}""",
        w=w,
    )
    patches = sample_inputs(graph_of(model), Ranges({}, 100), (), feeds, 0)["conv", "W"].rows()
    rows = to_rows(w, 0).reshape(patches.shape[1], -1, patches.shape[2])
    got = np.einsum("pgv,gov->pgo", patches, rows).reshape(-1, len(w))
    want = np.moveaxis(session(model).run(None, feeds[0])[0], 1, -1).reshape(-1, len(w))
    np.testing.assert_allclose(got, want, atol=0.02)


def test_bias_correction_removes_the_mean_error():
    inputs, targets = normal(200, 2, 9) + 3, normal(2, 4, 9, std=40)
    bias, steps = normal(8), np.abs(normal(8, seed=1))

    def mean_output(codes, bias):
        return np.einsum("rgv,gov->rgo", inputs, codes).mean(0).ravel() * steps + bias

    fixed = corrected_bias(bias, [mean_error(targets - np.rint(targets), steps, inputs.mean(0))])
    want = mean_output(targets, bias)
    np.testing.assert_allclose(mean_output(np.rint(targets), fixed), want, atol=0.01)


@pytest.mark.parametrize("shown", [False, True])
def test_smoothing_pays_on_outlier_channels_and_folds_into_a_norm(shown):
    gain = np.where(np.arange(256) % 50, 1, 60).astype(np.float32)
    model = build(
        f"""g (float[n,256] x) => (float[n,256] y {", float[n,256] h" * shown})
            {{ h = LayerNormalization(x, gain, shift)  [layer] y = MatMul(h, w) }}""",
        gain=gain,
        shift=normal(256),
        w=weights(256, 256) / gain[:, None],
    )
    feeds, unseen = batches(64, 256), batches(64, 256, seed=50)
    result = tuned(model, feeds)
    layer = result.plan.ops[1]
    assert layer.form.is_integer
    assert "smoothing" in layer.arrays
    plain = tuned(
        model, feeds, effort="fast", min_sqnr_db=0, overrides={"layer": {"form": "dynamic"}}
    )
    assert sqnr(model, result.model, unseen) > sqnr(model, plain.model, unseen) + 10
    norm = next(node for node in result.model.graph.node if node.op_type == "LayerNormalization")
    readers = [node.op_type for node in result.model.graph.node if norm.output[0] in node.input]
    assert ("Mul" in readers) == shown


def test_smoothing_leaves_room_for_channels_that_were_quiet_at_warm_up():
    """As in a classifier's head: one row a picture, and each class has its own loud features."""
    pytest.importorskip("openvino")  # whose only integer form is static
    model = build(
        "g (float[1,1024] x) => (float[1,256] y) { y = MatMul(x, w) }", w=weights(1024, 256)
    )
    rng = np.random.default_rng(0)
    rows = rng.random((200, 1, 1024)) * np.where(rng.random((200, 1, 1024)) < 0.004, 5, 0.05)
    feeds = [{"x": row.astype(np.float32)} for row in rows * rng.uniform(0.3, 1, 1024)]
    result = tuned(model, feeds[:100], target="openvino")
    assert result.plan.ops[0].form == "static"
    assert sqnr(model, result.model, feeds[100:]) > sqnr(model, result.model, feeds[:100]) - 2


CHAINS = {
    "plain": ("r = Relu(a)  y = Conv(r, full, b)", 1),
    "grouped": ("r = Relu(a)  y = Conv<group=2>(r, half, b)", 1),
    "depthwise": ("r = Relu(a)  d = Conv<group=8>(r, one, b)  y = Conv(d, full)", 2),
    "multiplier": ("r = MaxPool<kernel_shape=[2,2]>(a)  y = Conv<group=8>(r, two)", 1),
    "residual": ("c = Conv(x, half2, b)  s = Add(a, c)  r = Relu(s)  y = Conv(r, full)", 1),
    "reads and writes": ("c = Conv(a, half2, b)  s = Add(a, c)  y = Conv(s, full)", 1),
    "head": ("p = GlobalAveragePool(a)  f = Flatten(p)  m = Gemm(f, matrix, b)"
             "  y = Unsqueeze(m, axes)", 1),
    "broadcast": ("c = Conv(x, single)  s = Add(a, c)  y = Conv(s, full)", 0),
    "constant term": ("r = Relu(a)  s = Add(r, term)  y = Conv(s, full)", 0),
    "other reader": ("c = Conv(a, full)  s = Sigmoid(a)  y = Mul(c, s)", 0),
}  # fmt: skip


@pytest.mark.parametrize("chain", CHAINS)
def test_rescaling_channels_keeps_the_function(chain):
    body, count = CHAINS[chain]
    shapes = {"first": (8, 8), "full": (8, 8), "half": (8, 4), "half2": (8, 8), "one": (8, 1)}
    shapes |= {"two": (16, 1), "single": (1, 8)}
    model = build(
        f"g (float[2,8,5,5] x) => (float[?,?,?,?] y) {{ a = Conv(x, first, b)  {body} }}",
        **{name: weights(*shape, 1, 1, seed=i) for i, (name, shape) in enumerate(shapes.items())},
        b=normal(8),
        matrix=weights(8, 8),
        term=normal(8, 1, 1),
        axes=[2, 3],
    )
    graph, feeds = graph_of(model), batches(2, 8, 5, 5)
    groups = find_channel_groups(graph.ops)
    assert len(groups) == count
    factors = {name: np.exp(normal(8, seed=i)) for i, name in enumerate(groups)}
    rescaled = apply_steps(graph.source, [equalization_step(factors)])
    assert sqnr(model, ir.to_proto(rescaled.model), feeds) > 100
    assert sqnr(model, ir.to_proto(graph.model), feeds) > 100


def test_every_integer_weight_of_a_tuned_model_is_pair_safe():
    def near_the_bound(*shape):
        return np.sign(normal(*shape) + 0.2) * (0.03 - np.abs(normal(*shape, seed=1, std=0.001)))

    model = build(
        """g (float[n,33,12,12] x) => (float[?,?,?,?] y, float[?,?,?,?] z) {
            [a] a = Conv<pads=[1,1,1,1]>(x, wa)  r = Relu(a)  [c] c = Conv<group=2>(r, wc)
            s = Reshape(c, shape)  m = MatMul(s, wm)
            [lstm] y = LSTM<hidden_size=9>(m, lw, lr)  [gru] z = GRU<hidden_size=9>(m, gw, gr) }""",
        wa=near_the_bound(62, 33, 3, 3),
        wc=near_the_bound(64, 31, 3, 3),
        wm=near_the_bound(100, 255),
        **{f"{k}w": near_the_bound(1, gates, 255) for k, gates in (("l", 36), ("g", 27))},
        **{f"{k}r": near_the_bound(1, gates, 9) for k, gates in (("l", 36), ("g", 27))},
        shape=[-1, 16, 100],
    )
    feeds = [{"x": f["x"] + 2 * f["x"][:, :1]} for f in batches(2, 33, 12, 12)]
    forms = {"a": "static", "c": "static", "lstm": "dynamic", "gru": "dynamic"}
    result = tuned(model, feeds, overrides={k: {"form": v} for k, v in forms.items()})
    layers = [op for op in result.plan.ops if op.weights]
    assert all(op.form.is_integer and op.arrays for op in layers)
    assert "MatMulNBits" not in op_types(result.model)
    bodies = [a.g for node in result.model.graph.node for a in node.attribute if a.name == "body"]
    stored = [
        numpy_helper.to_array(t) for g in (result.model.graph, *bodies) for t in g.initializer
    ]
    codes = [array for array in stored if array.dtype == np.int8 and array.any()]
    assert len(codes) == 8
    for array in codes:  # matrices are stored as [..., input, output]
        assert is_pair_safe(to_rows(array, 0) if array.ndim == 4 else array.swapaxes(-1, -2))


@pytest.mark.parametrize("size", [1, 64, 65, 200])
def test_the_factors_in_float32_match_those_in_float64(size):
    rng = np.random.default_rng(size)
    rows = rng.standard_normal((2, 3 * size, size)) + 1
    sizes = 10.0 ** rng.uniform(-5, 1, size)  # channels differ widely
    moments = (rows.swapaxes(1, 2) @ rows + np.eye(size)) * sizes * sizes[:, None]
    found, wanted = _cholesky(moments.astype(np.float32)), np.linalg.cholesky(moments)
    np.testing.assert_allclose(found / sizes[:, None], wanted / sizes[:, None], atol=1e-3)
