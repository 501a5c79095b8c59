"""How times and `prefer` steer the search. The clock is rigged, since a test times nothing."""

import re

import numpy as np
import pytest
from helpers import batches, build, kernels, normal, op_types, session, sqnr, untimed, weights

from quantizer import Form, Plan, quantize
from quantizer.api.baseline import Baseline
from quantizer.runtime.clock import Clock, Timing
from quantizer.search import option_times
from quantizer.search.op_times import Measured


@pytest.fixture
def machine(monkeypatch):
    """`integer(op)` gives an op's time in an integer form, and `border`, as shares of float."""

    def rig(integer, border=0.0, whole=lambda baseline, other: 2.0):
        def measure(graph, ops, variants, work):
            assert len(real(graph, ops, variants, work)) == len(variants)  # they all run
            return [
                Measured(1e5 * integer(ops[0]), 1e5 * border)
                if layers[0].form.is_integer
                else Measured(1e5, 0)
                for layers in variants
            ]

        real = option_times.measure
        monkeypatch.setattr(option_times, "measure", measure)
        monkeypatch.setattr("quantizer.search.speed_passes.SPEED_PASSES", [])
        monkeypatch.setattr(Clock, "time", lambda _, a, b: Timing(None, None, whole(a, b)))
        monkeypatch.setattr(Baseline, "time", lambda *_: Timing(None, None, 2.0))

    return rig


def forms(result):
    return {op.name: op.form for op in result.plan.ops}


def convs_and_a_product():
    return build(
        """g (float[n,32,16,16] x) => (float[n,32,16,16] y) {
            [first] a = Conv<pads=[1,1,1,1]>(x, w1)  r = Relu(a)
            [middle] b = Conv(r, w2)  s = Relu(b)
            [last] c = Conv<pads=[1,1,1,1]>(s, w3)  t = Tanh(c)  [product] y = MatMul(t, w4) }""",
        w1=weights(32, 32, 3, 3),
        w2=weights(32, 32, 1, 1),
        w3=weights(32, 32, 3, 3, seed=1),
        w4=weights(16, 16),
    )


IMAGES = batches(2, 32, 16, 16)


@pytest.mark.parametrize(("conv", "product"), [(0.2, 0.2), (3, 0.2), (0.2, 3), (3, 3)], ids=str)
def test_measured_times_decide(machine, conv, product):
    machine(lambda op: conv if op.op_type == "Conv" else product)
    result = untimed(convs_and_a_product(), IMAGES, timing=True)
    for name, time in (("first", conv), ("last", conv), ("product", product)):
        assert forms(result)[name].is_integer == (time < 1)


@pytest.mark.parametrize(("border", "inside"), [(0.0, False), (0.5, True)])
def test_a_slow_conv_stays_integer_if_leaving_costs_more(machine, border, inside):
    machine(lambda op: 1.4 if op.name == "middle" else 0.1, border)
    result = untimed(convs_and_a_product(), IMAGES, timing=True)
    (middle,) = (op for op in result.plan.ops if op.name == "middle")
    assert forms(result)["first"] is forms(result)["last"] is Form.STATIC
    assert (middle.form is Form.STATIC) == inside == ("region" in middle.reason)


def test_a_conv_that_gains_less_than_its_borders_stays_float(machine):
    machine(lambda op: 0.7 if op.name == "middle" else 3, border=1)
    result = untimed(convs_and_a_product(), IMAGES, timing=True)
    assert not any(form.is_integer for form in forms(result).values())
    assert any("entering and leaving INT8" in op.reason for op in result.plan.ops)


def test_the_whole_model_corrects_the_times_of_single_layers(machine):
    def whole(baseline, other):
        in_float = [sum(node.op_type == "Cast" for node in m.graph) for m in (baseline, other)]
        is_draft = any(node.op_type == "QuantizeLinear" for node in baseline.graph)
        return 0.6 if is_draft and in_float[1] > in_float[0] else 2

    machine(lambda op: 1.4 if op.name == "middle" else 0.1, whole=whole)
    assert forms(untimed(convs_and_a_product(), IMAGES, timing=True))["middle"] is Form.STATIC


def attention():
    return build(
        """g (float[n,4,96,64] x) => (float[n,4,96,64] y) {
            k = Transpose<perm=[0,1,3,2]>(x)  q = MatMul(x, w)  [scores] s = MatMul(q, k)
            p = Softmax(s)  [mixing] y = MatMul(p, x) }""",
        w=weights(64, 64) / 16,
    )


HEADS = batches(1, 4, 96, 64)


@pytest.mark.parametrize("time", [0.1, 2])
def test_attention_runs_on_integers_where_that_is_faster(machine, time, tmp_path):
    machine(lambda op: time)
    result = untimed(attention(), HEADS, timing=True, prefer="speed")
    assert forms(result)["scores"].is_integer == forms(result)["mixing"].is_integer == (time < 1)
    assert bool({"MatMul", "FusedMatMul"} & set(kernels(result.model))) == (time > 1)
    assert sqnr(attention(), result.model, batches(2, 4, 96, 64, seed=50)) > 20
    result.plan.save(tmp_path / "plan")
    assert quantize(attention(), Plan.load(tmp_path / "plan")).model == result.model


@pytest.mark.parametrize(
    "options",
    [{"effort": "fast"}, {"enabled_op_types": ["Conv"]}],
    ids=str,
)
def test_attention_stays_float_when_told(options):
    assert forms(untimed(attention(), HEADS, prefer="speed", **options))["scores"] is Form.FLOAT


def test_a_product_of_activations_cannot_saturate():
    """Without VNNI, it would if either side had signed codes. Every pair here is the largest."""
    model = build("g (float[64,64] x) => (float[64,64] y) { [square] y = MatMul(x, x) }")
    feed = {"x": np.where(normal(64, 64) > -2, 1, 0).astype(np.float32)}
    result = untimed(model, [feed], effort="fast", overrides={"square": {"form": "dynamic"}})
    assert op_types(result.model)["DynamicQuantizeLinear"] == 1
    assert not any(tensor.data_type == tensor.INT8 for tensor in result.model.graph.initializer)
    np.testing.assert_allclose(
        session(result.model).run(None, feed)[0], feed["x"] @ feed["x"], 1e-5
    )


def noisy_products():
    """A few large rows make the fast forms rough."""
    sizes = np.where(np.arange(128) % 16, 1, 5).astype(np.float32)[:, None]
    model = build(
        """g (float[n,256] x) => (float[n,256] y) {
            a = MatMul(x, u)  b = Tanh(a)  c = MatMul(x, v)  d = Mul(b, c)  y = MatMul(d, w) }""",
        **{name: weights(256, 256, seed=i) for i, name in enumerate("uvw")},
    )
    return model, [{"x": np.sign(normal(128, 256, seed=i)) * sizes} for i in range(8)]


def test_prefer_moves_the_choice_and_the_report_plots_it():
    model, feeds = noisy_products()
    prefers = ("speed", "balanced", "accuracy")
    results = [untimed(model, feeds, prefer=each, batch_independent=False) for each in prefers]
    fast, balanced, exact = (result.report.to_dict()["sqnr_db"] for result in results)
    assert 20 < fast < balanced < exact
    speeds = [re.findall(r'class="chosen"><title>([\d.]+)x', r.report.html) for r in results]
    assert float(speeds[0][0]) > float(speeds[1][0]) > float(speeds[2][0])
    assert 'class="tried"' in results[0].report.html
    assert untimed(model, feeds, prefer="speed", min_sqnr_db=30).report.to_dict()["sqnr_db"] > 30


@pytest.mark.parametrize(("gate", "floor"), [("HardSigmoid", -2.75), ("Sigmoid", -6)])
def test_values_that_a_gate_shuts_out_get_no_codes(gate, floor):
    model = build(
        f"""g (float[n,32,16,16] x) => (float[n,32,16,16] y) {{
            a = Conv(x, w, low)  g = {gate}(a)  h = Mul(a, g)  y = Conv(h, w) }}""",
        w=3 * weights(32, 32, 1, 1),
        low=np.where(np.arange(32) < 4, -200.0, 0.0),
    )
    result = untimed(model, IMAGES, effort="fast")
    assert result.scales["a"].range[0] == pytest.approx(floor, abs=0.1)
    assert sqnr(model, result.model, IMAGES) > 28
