"""Calibrated ranges hold on calls that the warm-up did not show, or are not used."""

import numpy as np
import pytest
from helpers import batches, build, normal, sqnr, untimed, weights

from quantizer import Calibration, calibrate
from quantizer.calibration import Histogram
from quantizer.core.loading import load_model
from quantizer.data.altered import alterations
from quantizer.data.feeds.specs import specs_of
from quantizer.planning.bounds import sizing_inputs

CLIPS = batches(2, 32, 100)
EFFORTS = pytest.mark.parametrize("effort", ["fast", "balanced"])
FORK = """[fork] z = If(loud) <then_branch = t () => (float[?,?,?] p) { p = Mul(x, five) },
                               else_branch = e () => (float[?,?,?] q) { q = Neg(x) }>"""


def convs(first, inputs="", **defaults):
    return build(
        f"""g (float[n,32,t] x {inputs}) => (float[n,32,?] y)
            {{ {first}  [after] c = Conv(z, a)  r = Relu(c)  y = Conv(r, b) }}""",
        a=weights(32, 32, 3),
        b=weights(32, 32, 3, seed=1),
        gains=np.float32([[1], [9]]),
        **{"five": 5.0, "time": 2, "times": [2], "channels": [1]},
        **defaults,
    )


def after(result):
    return next(op for op in result.plan.ops if op.name == "after")


@pytest.mark.parametrize(
    ("first", "grows"),
    [
        ("z = CumSum(x, time)", True),
        ("s = ReduceSum(x, times)  z = Add(x, s)", True),
        ("t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  z = MatMul(s, x)", True),
        ('s = Einsum<equation="nct,ndt->ncd">(x, x)  z = MatMul(s, x)', True),
        ("s = ReduceL2<axes=[2]>(x)  z = Div(x, s)", True),  # as the clip gets shorter
        ("s = ReduceSum(x, channels)  z = Add(x, s)", False),
        ("s = CumSum(x, time)  z = Sin(s)", False),
        ("z = Neg(x)", False),
    ],
)
def test_a_range_that_moves_with_the_length_is_not_trusted(first, grows):
    model = convs(first)
    result = untimed(model, CLIPS, effort="fast")
    assert (after(result).form, "grows" in after(result).reason) == (
        ("storage", True) if grows else ("static", False)
    )
    for length in (8, 1000):
        assert sqnr(model, result.model, batches(1, 32, length, count=2, seed=50)) > 25


@EFFORTS
@pytest.mark.parametrize(
    ("first", "declared", "idle", "later"),
    [
        ("z = Add(x, e)", "float[n,1,t]", np.zeros((2, 1, 100), "f"), np.full((2, 1, 100), 9, "f")),
        ("z = Mul(x, e)", "float", np.array(1, "f"), np.array(8, "f")),
        ("g = Gather(gains, e)  z = Mul(x, g)", "int64", np.array(0), np.array(1)),
        ("m = Mul(x, five)  z = Where(e, m, x)", "bool", np.array(False), np.array(True)),
    ],
    ids=["blank", "gain", "index", "switch"],
)
def test_an_input_that_never_varied_may_vary_later(first, declared, idle, later, effort):
    model = convs(first, f", {declared} e")
    result = untimed(model, [feed | {"e": idle} for feed in CLIPS], effort=effort)
    assert "'e'" in after(result).reason
    assert sqnr(model, result.model, [CLIPS[0] | {"e": later}]) > 30


def test_a_default_may_be_moved_later():
    model = convs("z = Mul(x, e)", ", float e", e=1.0)
    result = untimed(model, CLIPS, effort="fast")
    assert sqnr(model, result.model, [CLIPS[0] | {"e": np.array(8, "f")}]) > 30


def test_an_idle_input_that_moves_no_range_costs_nothing():
    model = convs("s = Mul(x, e)  z = Tanh(s)", ", float e", e=1.0)
    assert after(untimed(model, CLIPS, effort="fast")).form == "static"


@EFFORTS
def test_a_range_that_saw_one_branch_is_not_trusted(effort):
    model, quiet = convs(FORK, ", bool loud"), [f | {"loud": np.array(False)} for f in CLIPS]
    loud = [CLIPS[0] | {"loud": np.array(True)}]
    result = untimed(model, quiet, effort=effort)
    assert "branch of 'fork'" in after(result).reason
    assert sqnr(model, result.model, loud) > 30
    both = quiet + [feed | {"loud": np.array(True)} for feed in CLIPS]
    assert after(untimed(model, both, effort="fast", min_sqnr_db=15)).form == "static"


def test_a_rule_gives_way_and_a_fixed_form_warns():
    model = convs("z = CumSum(x, time)")
    ruled = untimed(model, CLIPS, effort="fast", rules={"Conv": {"X": "MAX"}})
    assert after(ruled).form == "storage"
    assert "rules.Conv.X could not keep `after`" in str(ruled.report)
    fixed = untimed(model, CLIPS, effort="fast", overrides={"after": {"form": "static"}})
    assert "keeps 'after' static, but the range of 'z' grows" in fixed.report.warnings[0]


def test_a_saved_calibration_keeps_its_doubts_and_margins(tmp_path):
    uneven = [{"x": feed["x"] * np.float32(1.3**i)} for i, feed in enumerate(CLIPS[:4])]
    for model in (convs("z = CumSum(x, time)"), convs("z = Neg(x)")):
        calibrate(model, None, uneven).save(tmp_path / "file")
        saved = untimed(model, Calibration.load(tmp_path / "file"), effort="fast")
        assert saved.model == untimed(model, uneven, effort="fast").model


@EFFORTS
@pytest.mark.parametrize(("count", "rows"), [(1, 8), (4, 1), (6, 4)])
def test_few_uneven_batches_leave_room_for_louder_ones(count, rows, effort):
    def feeds(count, seed):
        gains = np.exp(normal(count, rows if count == 1 else 1, 1, 1, seed=seed, std=0.5))
        return list(normal(count, rows, 32, 40, seed=seed) * gains)

    model = convs("z = Neg(x)")
    for seed in range(4):
        result = untimed(model, feeds(count, seed), effort=effort)
        assert sqnr(model, result.model, [{"x": x} for x in feeds(40, 99)]) > 20


def test_only_few_or_uneven_batches_widen_a_range():
    def margin(gains):
        histogram = Histogram()
        for seed, gain in enumerate(gains):
            histogram.add(gain * normal(1, 4096, seed=seed))
        return histogram.margin

    assert margin([1] * 8) == margin(np.geomspace(1, 100, 64)) == 1
    assert margin([1]) == 2
    assert 2 < margin([1, 1.5, 2, 3]) < margin([1, 3, 9, 27])


@pytest.mark.parametrize(
    ("first", "form"),
    [
        ("z = Relu(x)", "dynamic_row"),
        ("s = Sigmoid(x)  z = Mul(s, gain)", "static"),
        ("z = LayerNormalization(x, gain)", "static"),
        ("q = Mul(x, x)  m = ReduceMean<axes=[1]>(q)  s = Sqrt(m)  z = Div(x, s)", "static"),
        ("s = Sigmoid(x)  z = Add(s, x)", "dynamic_row"),
    ],
)
def test_a_product_is_static_only_where_its_input_is_bounded(first, form):
    text = f"g (float[n,64] x) => (float[n,64] y) {{ {first}  [after] y = MatMul(z, w) }}"
    model = build(text, w=weights(64, 64), gain=np.ones(64))
    result = untimed(model, batches(32, 64), effort="fast")
    assert after(result).form == form
    assert sqnr(model, result.model, [{"x": 100 * normal(32, 64)}]) > 30


def test_a_probe_does_not_blow_up_a_size_that_an_input_sets():
    """As a voice's pace does. At four times this one, the model would ask for 100 MB a call."""
    first = """e = Exp(pace)  count = Cast<to=7>(e)  repeats = Concat<axis=0>(ones, count)
               z = Tile(x, repeats)"""
    model = convs(first, ", float[1] pace", ones=[1, 1])
    feeds = [feed | {"pace": np.float32([2.1])} for feed in CLIPS]
    assert after(untimed(model, feeds, effort="fast")).form == "static"
    assert sizing_inputs(load_model(model)) == {"pace"}
    specs = specs_of(load_model(model).graph.inputs)
    tried = [feed for each in alterations(feeds, specs, {"pace"}) for feed in each.attempts]
    assert 2.1 < max(feed["pace"] for feed in tried) < 3


@pytest.mark.parametrize(
    ("first", "inputs", "blank"),
    [
        ("g = Mul(a1, a2)", "float[1] a1, float[1] a2", np.float32([0])),
        ("f = Cast<to=1>(a1)  g = Div(f, five)", "int64[1] a1, int64[1] a2", np.array([0])),
        ("g = Gather(gains, a1)", "int64[1] a1, int64[1] a2", np.array([0])),
    ],
)
def test_no_range_depends_on_an_input_that_was_always_zero(first, inputs, blank):
    model = convs(f"{first}  z = Add(x, g)", f", {inputs}")
    result = untimed(model, [feed | {"a1": blank, "a2": blank} for feed in CLIPS], effort="fast")
    assert "zero throughout the warm-up" in after(result).reason


def test_a_slow_trend_shows_on_a_far_longer_call():
    first = """s = Shape(x)  t = Gather(s, time)  p = Range(start, t, step)  f = Cast<to=1>(p)
               q = Mul(f, slope)  z = Add(x, q)"""
    model = convs(first, start=0, step=1, slope=0.015)
    result = untimed(model, batches(2, 32, 32), effort="fast")
    assert sqnr(model, result.model, [{"x": normal(1, 32, 1024)}]) > 30


def test_a_mean_over_a_free_length_gets_no_fixed_range():
    text = """g (float[n,t,256] x) => (float[n,256] y)
              { h = Tanh(x)  p = ReduceMean<axes=[1], keepdims=0>(h)  y = MatMul(p, w) }"""
    model = build(text, w=weights(256, 256))
    result = untimed(model, batches(16, 4, 256), effort="fast")
    assert sqnr(model, result.model, [{"x": normal(2, 2048, 256)}]) > 30
