"""A sample's result does not depend on the others in its batch."""

import numpy as np
import pytest
from helpers import batches, build, kernels, normal, session, sqnr, untimed, weights

LAYER = {"layer": {"form": "dynamic"}}


def mlp(batch="n"):
    text = f"""g (float[{batch},24,256] x) => (float[{batch},24,256] y)
        {{ [layer] h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, v) }}"""
    return build(text, u=weights(256, 256), v=weights(256, 256, seed=1))


def attention():
    text = """g (float[n,256,128] x) => (float[n,256,128] y) { q = MatMul(x, u)
        k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x) }"""
    return build(text, u=weights(128, 128) / 16)


def recurrent(op_type, batch="n", bias=0.1):
    """Both ways, with lengths and a first state."""
    rows, cell = (128, ", h0") if op_type == "LSTM" else (96, "")
    return build(
        f"""g (float[t,{batch},64] x, int32[{batch}] lengths, float[2,{batch},32] h0)
            => (float[t,2,{batch},32] y, float[2,{batch},32] h) {{ [layer] y, h = {op_type}
            <hidden_size=32, direction="bidirectional">(x, w, r, b, lengths, h0{cell}) }}""",
        w=normal(2, rows, 64, std=0.1),
        r=normal(2, rows, 32, std=0.1),
        b=normal(2, 2 * rows, std=bias),
    )


def steps(count, seed=0):
    lengths = np.int32([6, 3, 5, 6])[:count]
    return {"x": normal(6, count, 64, seed=seed), "lengths": lengths, "h0": normal(2, count, 32)}


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize(("model", "shape"), [(mlp(), (24, 256)), (attention(), (256, 128))])
def test_a_loud_neighbour_changes_nothing(model, shape, effort):
    result, x = untimed(model, batches(2, *shape), effort=effort), normal(3, *shape, seed=99)
    running = result.session()
    alone = running.run(None, {"x": x[:1]})[0]
    for factor in (1, 100, np.inf):
        batch = x * np.float32([1, 1, factor])[:, None, None]
        np.testing.assert_allclose(running.run(None, {"x": batch})[0][:1], alone, atol=1e-5)
    assert any(op.form.is_integer for op in result.plan.ops)
    assert result.report.to_dict()["batch_dependent_ops"] == 0


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_an_integer_recurrent_op_keeps_its_samples_apart(op_type):
    model = recurrent(op_type)
    result = untimed(model, [steps(4, seed) for seed in range(8)], overrides=LAYER)
    running, feed = result.session(), steps(4, seed=99)
    alone = running.run(None, {n: v[:1] if v.ndim == 1 else v[:, :1] for n, v in feed.items()})
    for name in ("x", "h0"):
        loud = feed | {name: feed[name] * np.float32([1, 1, 1, 100])[:, None]}
        for want, got in zip(alone, running.run(None, loud), strict=True):
            np.testing.assert_allclose(got[..., :1, :], want, atol=1e-5)
    assert sqnr(model, result.model, [feed]) > 30
    assert result.report.to_dict()["batch_dependent_ops"] == 0


def test_a_gru_takes_a_first_state_far_beyond_one():
    model, feed = recurrent("GRU"), steps(4, seed=99)
    result = untimed(model, [steps(4, seed) for seed in range(8)], overrides=LAYER)
    assert sqnr(model, result.model, [feed | {"h0": 5 * feed["h0"]}]) > 28


def test_a_gru_without_biases_stays_right_on_quiet_input():
    model, feed = recurrent("GRU", bias=0), steps(4, seed=99)
    result = untimed(model, [steps(4, seed) for seed in range(8)], overrides=LAYER, effort="fast")
    assert sqnr(model, result.model, [feed | {n: feed[n] / 1000 for n in ("x", "h0")}]) > 30


@pytest.mark.parametrize(("left", "right"), [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1)])
def test_integer_attention_gives_each_sample_its_own_scales(left, right):
    text = """g (float[n,2,8,16] x, float[m,2,16,8] k) => (float[?,2,8,8] y)
              { [layer] y = MatMul(x, k) }"""
    model, feed = build(text), {"x": normal(left, 2, 8, 16), "k": normal(right, 2, 16, 8)}
    result = untimed(model, [{"x": normal(2, 2, 8, 16), "k": normal(2, 2, 16, 8)}], overrides=LAYER)
    for value in feed.values():
        value[2:] *= 1000
    want, got = (session(each).run(None, feed)[0] for each in (model, result.model))
    assert want.shape == got.shape
    np.testing.assert_allclose(got[:2], want[:2], atol=0.2)


def test_a_free_axis_behind_a_fixed_one_may_hold_samples():
    model = build(
        "g (float[1,n,256] x) => (float[1,n,256] y) { y = MatMul(x, u) }", u=weights(256, 256)
    )
    result, x = untimed(model, batches(1, 8, 256), effort="fast"), normal(1, 2, 256, seed=99)
    alone, beside = (
        result.session().run(None, {"x": v})[0] for v in (x, x * np.float32([[1], [99]]))
    )
    np.testing.assert_allclose(beside[0, 0], alone[0, 0], atol=1e-5)


def test_one_scale_stays_open_to_a_model_of_one_sample():
    result = untimed(mlp(batch=1), batches(1, 24, 256), effort="fast")
    assert kernels(result.model)["DynamicQuantizeMatMul"] == 2
    assert result.report.to_dict()["batch_dependent_ops"] == 0
    lstm = untimed(recurrent("LSTM", batch=1), [steps(1, seed) for seed in range(8)], effort="fast")
    assert (kernels(lstm.model)["DynamicQuantizeLSTM"], kernels(lstm.model)["Scan"]) == (1, 0)


@pytest.mark.parametrize("options", [{"batch_independent": False}, {"overrides": LAYER}])
def test_the_user_may_ask_for_one_scale_and_is_told(options):
    result = untimed(mlp(), batches(2, 24, 256), effort="fast", **options)
    assert result.plan.ops[0].form == "dynamic"
    assert "depends on its neighbours" in str(result.report)


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_a_blank_sample_gives_the_float_result(op_type):
    model, feed = recurrent(op_type), steps(3)
    result = untimed(model, [steps(4, seed) for seed in range(8)], overrides=LAYER)
    feed["x"][:, 0] = feed["h0"][:, 0] = 0
    want, got = (session(each).run(None, feed)[1][:, 0] for each in (model, result.model))
    np.testing.assert_allclose(got, want, atol=5e-3)
