"""The result keeps the user's inputs, types and names, and runs at every optimization level."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from helpers import (
    batches,
    build,
    first_outputs,
    kernels,
    normal,
    op_types,
    session,
    untimed,
    weights,
)
from onnx import helper, numpy_helper
from platforms.files import CONSTANTS, FORMS, PASSES, float_model, float_models

from quantizer import compare
from quantizer.graph.protos import to_proto
from quantizer.io.loading import load_model
from quantizer.passes.source import load_source
from quantizer.passes.speed import SPEED_PASSES
from quantizer.runtime.drivers import Stream
from quantizer.runtime.releases import oldest_onnxruntime
from quantizer.runtime.sessions import open_session, run, session_options

BFLOAT16 = ml_dtypes.bfloat16
ROWS = batches(8, 64)


def decibels(want, got):
    return 10 * np.log10(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-30))


def feedable(model):
    return {value.name for value in session(model).get_overridable_initializers()}


@pytest.mark.parametrize("in_a_node", [False, True])
def test_the_largest_default_stays_an_input(in_a_node):
    model = build(
        """g (float[n,64] x, float[64,c] classes) => (float[n,c] y) {
           h = MatMul(x, w)  y = MatMul(h, classes) }""",
        w=weights(64, 64),
        classes=weights(64, 300),
    )
    if in_a_node:
        constant = helper.make_node("Constant", [], ["w"], value=model.graph.initializer[0])
        model.graph.node.insert(0, constant)
        del model.graph.initializer[0]
    result, feed = untimed(model, ROWS, effort="fast"), ROWS[0] | {"classes": weights(64, 5)}
    assert feedable(result.model) == {"classes"}
    assert decibels(*(session(each).run(None, feed)[0] for each in (model, result.model))) > 30


def test_a_file_that_lists_all_its_weights_has_them_quantized():
    model = build(
        """g (float[n,64] x, float[64,64] w) => (float[n,8,8] y) {
           h = MatMul(x, w)  m = Mul(h, gain)  y = Reshape(m, square) }""",
        **{"w": weights(64, 64), "gain": 3.0, "square": [0, 8, 8]},
    )
    result = untimed(model, ROWS, effort="fast")
    assert feedable(result.model) == set()
    assert result.scales["w"].dtype == "int8"


@pytest.mark.parametrize("each", SPEED_PASSES, ids=lambda each: each.name)
def test_scales_keep_the_users_names_through_a_pass(each, monkeypatch):
    forced = [replace(each, always_pays=True)]
    monkeypatch.setattr("quantizer.search.speed_passes.SPEED_PASSES", forced)
    shape, body = PASSES[each.name]
    model = float_model(shape, body)
    result = untimed(model, batches(*shape), effort="fast", default_scale_algo="MAX")
    assert each.name in {step.name for step in result.plan.steps if not step.refusal}
    names = {name for node in model.graph.node for name in (*node.input, *node.output)}
    layers = {name for name in names & CONSTANTS.keys() if np.ndim(CONSTANTS[name]) > 1}
    assert layers <= result.scales.keys()
    if each.name not in ("fold_input_affine", "leftovers"):  # which compute other values
        assert result.scales.keys() <= names
    if each.name in ("stem", "conv1d_as_conv2d", "transposed_convs"):
        ends = [f(feed["x"]) for feed in batches(*shape) for f in (np.min, np.max)]
        assert result.scales["x"].scale == pytest.approx(np.ptp(ends) / 255, rel=0.1)


def test_each_copy_of_a_shared_weight_has_its_scale():
    text = (
        "g (float[n,64] x) => (float[n,64] y) { h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, v) }"
    )
    scales = untimed(build(text, u=weights(64, 64), v=weights(64, 64)), ROWS, effort="fast").scales
    np.testing.assert_array_equal(scales["u"].scale, scales["v"].scale)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_right_at_every_optimization_level(name):
    shape, body, form = FORMS[name]
    model, feeds = float_model(shape, body), batches(*shape)
    written = untimed(model, feeds, effort="fast", overrides={"layer": {"form": form}}).model
    (want,) = session(model).run(None, feeds[0])
    for level in ort.GraphOptimizationLevel.__members__.values():
        options = ort.SessionOptions()
        options.graph_optimization_level = level
        assert decibels(want, session(written, options).run(None, feeds[0])[0]) > 25, level


@pytest.mark.parametrize("form", ["static", "dynamic", "dynamic_row"])
def test_inputs_that_share_an_axis_name_may_differ_in_size(form):
    model = build(
        """g (float[batch,64] x, float[batch,64] docs) => (float[i,k] y) {
           [one] a = MatMul(x, u)  [two] b = MatMul(docs, v)
           t = Transpose(b)  y = MatMul(a, t) }""",
        u=weights(64, 32),
        v=weights(64, 32, seed=1),
    )
    pairs = [feed | {"docs": feed["x"][::-1]} for feed in ROWS]
    forms = {name: {"form": form} for name in ("one", "two")}
    written = untimed(model, pairs, effort="fast", overrides=forms).model
    assert list(written.graph.input) == list(model.graph.input)
    assert "Identity" not in kernels(written)
    for queries, docs in ((1, 8), (8, 1)):
        feed = {"x": ROWS[0]["x"][:queries], "docs": ROWS[1]["x"][:docs]}
        assert decibels(*(session(each).run(None, feed)[0] for each in (model, written))) > 25


def test_inputs_that_share_an_axis_name_may_differ_in_size_inside_a_branch():
    model = build(
        """g (float[batch,64] x, float[batch,64] docs, bool go) => (float[i,k] y) { y = If(go) <
           then_branch = both () => (float[?,?] p) { [one] a = MatMul(x, u)
               [two] b = MatMul(docs, v)  t = Transpose(b)  p = MatMul(a, t) },
           else_branch = neither () => (float[?,?] q) { q = Neg(x) }> }""",
        u=weights(64, 32),
        v=weights(64, 32, seed=1),
    )
    pairs = [feed | {"docs": feed["x"][::-1], "go": np.array(True)} for feed in ROWS]
    forms = {name: {"form": "dynamic_row"} for name in ("one", "two")}
    written = untimed(model, pairs, effort="fast", overrides=forms).model
    assert "Identity" not in kernels(written)
    for queries, docs in ((1, 8), (8, 1)):
        feed = pairs[0] | {"x": ROWS[0]["x"][:queries], "docs": ROWS[1]["x"][:docs]}
        assert decibels(*(session(each).run(None, feed)[0] for each in (model, written))) > 25


@pytest.mark.parametrize(
    "tail",
    [
        "target = Concat<axis=0>(front, rest)  y = Reshape<allowzero=1>(h, target)",
        # An empty batch gets past the first Reshape, so the second must not copy a size for its 0.
        """target = Concat<axis=0>(front, rest)  r = Reshape<allowzero=1>(h, target)
           batch = Shape<end=1>(x)  flat = Concat<axis=0>(one, batch, rest)
           y = Reshape<allowzero=1>(r, flat)""",
    ],
    ids=["once", "twice"],
)
def test_a_reshape_with_allowzero_still_takes_an_empty_batch(tail):
    model = build(
        f"""g (float[n,t,4,64] x) => (float[?,?,?] y) {{
            h = MatMul(x, w)  front = Shape<end=2>(x)  {tail} }}""",
        w=weights(64, 64),
        rest=[-1],
        one=[1],
    )
    written = untimed(model, batches(2, 8, 4, 64)).model
    for batch in (0, 3):
        want, got = first_outputs((model, written), {"x": normal(batch, 5, 4, 64)})
        np.testing.assert_allclose(got, want, atol=0.2, strict=True)


def test_optimizing_leaves_only_the_kernel_of_a_blockwise_product():
    shape, body, form = FORMS["blockwise"]
    options = {"effort": "fast", "overrides": {"layer": {"form": form}}}
    written = untimed(float_model(shape, body), batches(*shape), **options).model
    assert kernels(written) == {"MatMulNBits": 1}


def test_fused_attention_with_a_mask_needs_a_newer_runtime():
    models = {name: model for name, model, *_ in float_models() if "fuse_attention" in name}
    newer = {name for name, model in models.items() if oldest_onnxruntime(model) == "1.22"}
    assert newer == {"fuse_attention.masked", "fuse_attention.cached", "unfuse_attention.biased"}


def test_weights_in_attributes_count_among_those_left_float():
    model = build("g (float[n,64] x) => (float[n,1] y) { z = MatMul(x, w) }", w=weights(64, 16))
    numbers = {"support_vectors": normal(192 * 16), "coefficients": normal(192), "rho": [0.0]}
    head = helper.make_node(
        *("SVMRegressor", ["z"], ["y"], "svm"),
        **{"domain": "ai.onnx.ml", "kernel_type": "RBF", "kernel_params": [0.01, 0.0, 3.0]},
        **{name: list(map(float, values)) for name, values in numbers.items()},
        n_supports=192,
    )
    model.graph.node.append(head)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    warnings = untimed(model, ROWS, effort="fast").report.warnings
    assert any("72% of the float" in each and "svm.support_vectors" in each for each in warnings)


def opened(model):
    return open_session(load_model(model), session_options())


def bfloat16_model(narrow_layers):
    """onnxruntime has no bfloat16 MatMul, so it loads only the one with float32 layers."""
    dtype, body = BFLOAT16, "h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, v)"
    if not narrow_layers:
        dtype = np.float32
        body = (
            "c = Cast<to=1>(x)  h = MatMul(c, u)  r = Relu(h)  m = MatMul(r, v)  y = Cast<to=16>(m)"
        )
    layers = {name: weights(64, 64, seed=i).astype(BFLOAT16) for i, name in enumerate("uv")}
    text = f"g (bfloat16[n,64] x) => (bfloat16[n,64] y) {{ [first] {body} }}"
    return build(text, **{name: array.astype(dtype) for name, array in layers.items()})


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("narrow_layers", [False, True])
def test_a_bfloat16_model_keeps_its_types(narrow_layers, effort):
    feeds = [{"x": feed["x"].astype(BFLOAT16)} for feed in ROWS]
    result = untimed(bfloat16_model(narrow_layers), feeds, effort=effort)
    graph = result.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    assert types == {onnx.TensorProto.BFLOAT16}
    assert {"u", "v"} <= result.scales.keys()
    want, got = (run(opened(each), feeds[0])[0] for each in (bfloat16_model(False), result.model))
    assert got.dtype == np.float32
    assert 25 < decibels(want, got) < 60
    assert 25 < result.report.to_dict()["sqnr_db"] < 60


def test_an_excluded_bfloat16_weight_keeps_its_size():
    result = untimed(bfloat16_model(True), ROWS, effort="fast", excluded_op_ids=["first"])
    stored = [numpy_helper.to_array(tensor) for tensor in result.model.graph.initializer]
    assert {a.dtype for a in stored if a.size == 64 * 64} == {np.dtype(BFLOAT16), np.dtype("int8")}


@pytest.mark.parametrize("narrow_layers", [False, True])
def test_bfloat16_models_can_be_compared(narrow_layers):
    model = bfloat16_model(narrow_layers)
    comparison = compare(model, untimed(model, ROWS, effort="fast"), ROWS, progress=False)
    assert 25 < comparison.outputs["y"].sqnr_db < 60


def test_a_bfloat16_state_is_fed_back():
    model = build(
        """g (float[2] x, bfloat16[2] h) => (bfloat16[2] next) {
           c = Cast<to=1>(h)  s = Add(c, x)  next = Cast<to=16>(s) }"""
    )
    feeds = [{"x": np.float32([1, 0.5]), "h": np.zeros(2, np.float32)}] * 3
    *_, last = Stream(["next"], {"h": "next"}).run(opened(model), feeds)
    np.testing.assert_array_equal(last["next"], np.float32([3, 1.5]), strict=True)


def test_bfloat16_is_computed_in_float32():
    prepared = to_proto(load_source(bfloat16_model(True)).model)
    assert op_types(prepared) == {"Cast": 2, "MatMul": 2, "Relu": 1}
    assert {tensor.data_type for tensor in prepared.graph.initializer} == {onnx.TensorProto.FLOAT}


def test_a_lone_number_stays_an_input_where_all_weights_are_listed():
    text = """g (float[n,64] x, float[64,64] w, float heat) => (float[n,64] y)
              { a = MatMul(x, w)  y = Div(a, heat) }"""
    result = untimed(build(text, w=weights(64, 64), heat=1.0), batches(4, 64), effort="fast")
    assert [value.name for value in result.session().get_overridable_initializers()] == ["heat"]
