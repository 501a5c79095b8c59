"""Padding, state and branches are known from the float model, whatever their names."""

import numpy as np
import pytest
from helpers import batches, build, first_outputs, normal, session, sqnr, untimed, weights

from quantizer import ConfigError, Plan, calibrate, quantize
from quantizer.data.padding import find_masks

REAL = np.arange(12) < np.array([[12], [4], [9]])
ATTENTION = """h = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)
               m = Add(s, bias)  p = Softmax(m)  y = MatMul(p, h)"""
KEYS = "f = Cast<to=1>(flags)  u = Unsqueeze(f, one)"
ROWS = "f = Cast<to=1>(flags)  u = Unsqueeze(f, two)"
# The body, and whether zeros mark its padding; None if nothing does.
MASKED = {
    "ones are real": (f"{KEYS}  n = Sub(u, unit)  bias = Mul(n, big)  {ATTENTION}", True),
    "ones are padding": (f"{KEYS}  n = Neg(u)  bias = Mul(n, big)  {ATTENTION}", False),
    "filled with zeros": (f"{ROWS}  h = MatMul(x, w)  y = Mul(h, u)", True),
    "unread": ("y = MatMul(x, w)", None),
    "a segment's type": (f"{ROWS}  h = MatMul(x, w)  y = Add(h, u)", None),
    "inpainting": (
        f"{ROWS}  k = Mul(x, u)  c = CumSum(k, axis)  y = MatMul(c, w)",
        None,
    ),
}


def masked(body):
    return build(
        f"g (float[n,t,64] x, int64[n,t] flags) => (float[n,t,64] y) {{ {body} }}",
        w=weights(64, 64),
        **{"one": [1], "two": [2], "axis": 1, "unit": 1.0, "big": 1e9},
    )


@pytest.mark.parametrize("kind", MASKED)
@pytest.mark.parametrize("flags", [REAL, np.ones_like(REAL)], ids=["padded", "full"])
def test_a_mask_is_found_by_what_it_does(kind, flags):
    body, zero_is_padding = MASKED[kind]
    running = session(masked(body))
    feed = {"x": normal(3, 12, 64, std=0.1), "flags": flags.astype(np.int64)}
    masks = find_masks([feed], lambda feed: {"y": running.run(None, feed)[0]})
    assert [mask.zero_is_padding for mask in masks] == [zero_is_padding] * (
        kind in list(MASKED)[:3]
    )


def test_loud_padding_spoils_neither_ranges_nor_the_verdict():
    model = masked(MASKED["filled with zeros"][0])
    loud = np.where(REAL, 1, 1000).astype(np.float32)[..., None]
    feeds = [{"x": f["x"] * loud, "flags": REAL.astype(np.int64)} for f in batches(3, 12, 64)]
    result = untimed(model, feeds, effort="fast")
    assert sqnr(model, result.model, feeds) > 30
    assert "`flags` marks as padding were ignored" in str(result.report)
    assert untimed(model, calibrate(model, None, feeds), effort="fast").model == result.model


def stream(name, update):
    return build(
        f"""g (float[1,64] x, float[1,64] {name}) => (float[1,64] y, float[1,64] {name}_out) {{
            a = MatMul(x, w)  {update.replace("STATE", name)}
            {name}_out = Add(a, kept)  y = Sin({name}_out) }}""",
        w=weights(64, 64),
        v=weights(64, 64, seed=1),
        leak=0.8,
    )


LEAKY, HEAD, RESIDUAL = (
    "kept = Mul(STATE, leak)",
    "kept = MatMul(STATE, v)",
    "kept = Identity(STATE)",
)


def recorded(model, name, count=40):
    running, state, feeds = session(model), np.zeros((1, 64), np.float32), []
    for feed in batches(1, 64, count=count):
        feeds.append(feed | {name: state})
        state = running.run(None, feeds[-1])[1]
    return feeds


def links(model, feeds, **options):
    return untimed(model, feeds, effort="fast", **options).report.to_dict()["state_links"]


def test_a_state_is_found_by_its_values_whatever_its_name():
    model = stream("q", LEAKY)
    assert links(model, recorded(model, "q")) == {"q": "q_out"}
    assert links(model, recorded(model, "q"), state_links={}) == {}


def test_a_name_proposes_a_state_that_the_model_bears_out():
    model = stream("cache", LEAKY)
    assert links(model, recorded(model, "cache", 200)[::7]) == {"cache": "cache_out"}


@pytest.mark.parametrize("update", [HEAD, RESIDUAL], ids=["another quantity", "drifts away"])
def test_features_with_a_states_name_are_judged_as_a_result(update):
    feeds = [
        f | {"hidden": normal(1, 64, seed=50 + i)} for i, f in enumerate(batches(1, 64, count=16))
    ]
    report = untimed(stream("hidden", update), feeds, effort="fast").report.to_dict()
    assert report["state_links"] == {}
    assert [output["name"] for output in report["outputs"]] == ["y", "hidden_out"]


def test_a_link_that_cannot_be_used_is_an_error():
    text = """g (float[n,64] x, float[?,64] past) => (float[n,64] y, float[?,64] present)
              { y = MatMul(x, w)  present = Concat<axis=0>(past, y) }"""
    feeds = [feed | {"past": feed["x"]} for feed in batches(2, 64)]
    with pytest.raises(ConfigError, match=r"'present' \(float32 \[4, 64\]\) cannot feed"):
        links(build(text, w=weights(64, 64)), feeds, state_links={"past": "present"})


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
@pytest.mark.parametrize("fill", [-999, np.nan])
def test_padding_past_the_length_reaches_no_scale(op_type, fill):
    rows = 32 * (4 if op_type == "LSTM" else 3)
    model = build(
        f"""g (float[t,3,64] x, int32[3] lengths) => (float[t,1,3,32] y)
            {{ [layer] y = {op_type}<hidden_size=32>(x, w, r, "", lengths) }}""",
        w=normal(1, rows, 64, std=0.1),
        r=normal(1, rows, 32, std=0.1),
    )
    feeds = [feed | {"lengths": np.int32([6, 4, 2])} for feed in batches(6, 3, 64)]
    for feed in feeds[::2]:
        feed["x"][2:, 2] = fill
    result = untimed(model, feeds[1:], overrides={"layer": {"form": "dynamic"}})
    assert sqnr(model, result.model, feeds[:1]) > 30


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("fed", [False, True])
def test_an_input_with_a_default_stays_an_input(effort, fed, tmp_path):
    text = "g (float[n,64] x, float heat) => (float[n,64] y) { h = MatMul(x, w)  y = Mul(h, heat) }"
    model, heat = build(text, w=weights(64, 64), heat=1.0), {"heat": np.array(3, np.float32)}
    feeds = [feed | heat if fed else (feed["x"], "a label") for feed in batches(32, 64)]
    result, x = untimed(model, feeds, effort=effort), {"x": normal(32, 64)}
    assert sqnr(model, result.model, [x, x | heat]) > 30
    result.plan.save(tmp_path / "plan")
    assert quantize(model, Plan.load(tmp_path / "plan")).model == result.model


def test_weights_that_are_listed_as_inputs_stay_inputs_only_if_fed():
    text = """g (float[n,64] x, float[64,64] w, float[64] b) => (float[n,64] y)
              { h = MatMul(x, w)  y = Add(h, b) }"""
    model = build(text, w=weights(64, 64), b=normal(64))
    for extra, inputs in (({}, ["x"]), ({"b": normal(64, seed=1)}, ["x", "b"])):
        feeds = [feed | extra for feed in batches(32, 64)]
        result = untimed(model, feeds)
        assert [value.name for value in result.model.graph.input] == inputs
        assert sqnr(model, result.model, feeds) > 30


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("tail", ["y = Identity(h)", "u = Unsqueeze(h, one)  y = Squeeze(u, one)"])
def test_a_stale_output_shape_does_not_block(effort, tail):
    text = f"g (float[n,64] x) => (float[1,64] y) {{ h = MatMul(x, w)  {tail} }}"
    model = build(text, w=weights(64, 64), one=[1])
    result = untimed(model, batches(8, 64), effort=effort)
    want, got = first_outputs((model, result.model), {"x": normal(5, 64)})
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)
    assert session(result.model).get_outputs()[0].shape == ["n", 64]
