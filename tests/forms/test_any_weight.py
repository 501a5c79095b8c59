"""Weights inside other ops, equal weights, long names, maps, and ops whose meaning changed."""

import numpy as np
import onnx
import pytest
from helpers import batches, build, kernels, normal, op_types, session, sqnr, untimed, weights
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from quantizer import ModelError, Plan, compare, quantize
from quantizer.passes.prepare import changed_ops

EFFORTS = pytest.mark.parametrize("effort", ["fast", "balanced"])
CONSTANTS = {
    "w": weights(64, 64),
    "qkv": weights(64, 192),
    "b": normal(192, std=0.1),
    "k": weights(16, 16, 3, 3),
    "heads": normal(64, 4, 16, std=0.1),
    "bias": normal(64, std=0.1),
    "lengths": np.int32([16, 9]),
    "offsets": np.zeros((2, 18, 8, 8), np.float32),
}
PADS = "pads=[1,1,1,1]"
ROWS, TOKENS, PICTURES = (32, 64), (2, 16, 64), (2, 16, 8, 8)
FUSED = {
    "Conv and sum": (PICTURES, f'com.microsoft.FusedConv<activation="Relu", {PADS}>(x, k, "", x)'),
    "Conv and Clip": (
        PICTURES,
        'com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 2.0]>(x, k)',
    ),
    "Gemm": (
        ROWS,
        'com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(x,w,bias)',
    ),
    "MatMul": (TOKENS, "com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, w)"),
    "Attention": (TOKENS, "com.microsoft.Attention<num_heads=4>(x, qkv, b, lengths)"),
    "causal": (TOKENS, "com.microsoft.Attention<num_heads=4, unidirectional=1>(x, qkv, b)"),
    "Einsum": (TOKENS, 'Einsum<equation="abc,cde->adbe">(x, heads)'),
    "Einsum, weight first": (TOKENS, 'Einsum<equation="dc,...c->...d">(w, x)'),
}


def one_op(shape, call, opset=17, **more):
    used = {name: a for name, a in (CONSTANTS | more).items() if name in call.replace("(", " (")}
    model = build(f"g (float{list(shape)} x) => (y) {{ {call} }}", opset, **used)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    read = {name for node in model.graph.node for name in node.input}
    kept = [tensor for tensor in model.graph.initializer if tensor.name in read]
    del model.graph.initializer[:]
    model.graph.initializer.extend(kept)
    return model


def replays(model, result, folder):
    result.plan.save(folder / "plan")
    return quantize(model, Plan.load(folder / "plan")).model == result.model


@pytest.mark.parametrize("kind", FUSED)
def test_a_hidden_layer_gets_an_integer_kernel(kind, tmp_path):
    shape, call = FUSED[kind]
    model = one_op(shape, f"y = {call}")
    result = untimed(model, batches(*shape), effort="fast")
    assert any(name.startswith(("Q", "MatMulInteger")) for name in kernels(result.model))
    assert sqnr(model, result.model, batches(*shape, seed=50)) > 25
    assert replays(model, result, tmp_path)


STORED = {
    "DeformConv": (PICTURES, f"y = DeformConv<{PADS}>(x, k, offsets)"),
    "scaled at run time": (PICTURES, "s = ReduceMax(x)  m = Mul(k, s)  y = Conv(x, m)"),
    "Einsum by head": ((8, 64, 4), 'y = Einsum<equation="bch,chd->bhd">(x, heads)'),
    "turned input": ((64, 8), "y = com.microsoft.FusedMatMul<transA=1>(x, qkv)"),
}


@EFFORTS
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.recent] * (k == "DeformConv")) for k in STORED]
)
def test_any_large_weight_is_stored(kind, effort, tmp_path):
    shape, text = STORED[kind]
    model = one_op(shape, text, 19)
    result = untimed(model, batches(*shape), effort=effort)
    assert result.model.ByteSize() < 0.45 * model.ByteSize()
    assert sqnr(model, result.model, batches(*shape, seed=50)) > 30
    assert result.report.warnings == []
    assert replays(model, result, tmp_path)


@EFFORTS
def test_a_constant_that_rounding_would_ruin_stays_and_is_named(effort):
    phases = 300 * np.abs(normal(32, 64))
    model = one_op(ROWS, "h = MatMul(x, w)  t = Add(h, phases)  y = Sin(t)", phases=phases)
    result = untimed(model, batches(*ROWS), effort=effort)
    assert sqnr(model, result.model, batches(*ROWS, seed=50)) > 20
    (warning,) = result.report.warnings
    assert warning.startswith("33% of the float weights' bytes stay float: 'phases'")
    assert (" dB" if effort == "balanced" else "failed its check") in warning


def test_an_excluded_weight_is_listed_without_a_warning():
    model = one_op(ROWS, "h = MatMul(x, w)  [last] y = MatMul(h, qkv)")
    report = untimed(model, batches(*ROWS), excluded_op_ids={"last"}).report
    assert "'qkv' (75%: excluded by excluded_op_ids)" in str(report)
    assert report.warnings == []


@EFFORTS
def test_equal_weights_are_stored_once(effort, tmp_path):
    copies = {f"copy{i}": weights(96, 96) for i in range(4)}
    body = " ".join(f"t{i + 1} = MatMul(t{i}, copy{i})" for i in range(4))
    model = build(f"g (float[64,96] t0) => (float[64,96] t4) {{ {body} }}", **copies)
    result = untimed(model, batches(64, 96, name="t0"), effort=effort)
    assert result.model.ByteSize() < 0.1 * model.ByteSize()
    assert replays(model, result, tmp_path)


def test_new_names_are_short():
    name = "model_block_" * 40
    model = build(
        f"g (float[2,16,8,8] x) => (float[2,16,6,6] y) {{ [{name}] y = Conv(x, {name}w) }}",
        **{f"{name}w": weights(16, 16, 3, 3)},
    )
    graph = untimed(model, batches(*PICTURES), effort="fast").model.graph
    names = {n for node in graph.node for n in (node.name, *node.input, *node.output)}
    assert [each for each in names if len(each) > 64] == [name]


@EFFORTS
def test_maps_go_in_and_come_out(effort, tmp_path):
    names, classes = [f"f{i}" for i in range(64)], list(range(64))
    nodes = [
        helper.make_node(
            "DictVectorizer", ["x"], ["r"], "", "", "ai.onnx.ml", string_vocabulary=names
        ),
        helper.make_node("MatMul", ["r", "w"], ["h"]),
        helper.make_node("ZipMap", ["h"], ["y"], "", "", "ai.onnx.ml", classlabels_int64s=classes),
    ]
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    by_name, by_class = (helper.make_map_type_proto(k, number) for k in (8, 7))
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_value_info("x", by_name)],
        [helper.make_value_info("y", helper.make_sequence_type_proto(by_class))],
        [onnx.numpy_helper.from_array(CONSTANTS["w"], "w")],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    feeds = [{"x": dict(zip(names, normal(64, seed=i), strict=True))} for i in range(16)]
    result = untimed(model, feeds, effort=effort)
    result.save(tmp_path / "int8.onnx")
    saved = onnx.load(tmp_path / "int8.onnx")
    assert (saved.graph.input, saved.graph.output) == (graph.input, graph.output)
    assert saved.ByteSize() < model.ByteSize() / 2
    assert compare(model, saved, feeds, progress=False).outputs["y"].sqnr_db > 25
    assert ("<svg" in result.report.html) == (effort == "balanced")


@EFFORTS
@pytest.mark.recent
def test_the_subgraph_of_a_search_keeps_its_names(effort):
    decoder = build(
        """d (int32[n,t] input_ids, int32[n,t] position_ids, int32[n,all] attention_mask,
              float[2,n,4,old,16] past_0) => (float[n,t,64] logits, float[2,n,4,all,16] present_0) {
           e = Gather(table, input_ids)
           m, present_0 = com.microsoft.Attention<num_heads=4, unidirectional=1>
               (e, qkv, b, attention_mask, past_0)
           h = Add(e, m)  logits = MatMul(h, w) }""",
        table=normal(64, 64),
        **{name: CONSTANTS[name] for name in ("qkv", "b", "w")},
    ).graph
    limits = {name: np.int32([n]) for name, n in (("most", 8), ("one", 1), ("beams", 2))}
    model = build(
        """g (int32[4,6] input_ids) => (float[4,1] logits) {
           tokens, logits = com.microsoft.BeamSearch<eos_token_id=0, pad_token_id=0, model_type=0>
               (input_ids, most, one, beams, one, penalty, penalty) }""",
        penalty=[1.0],
        **limits,
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.node[0].attribute.append(helper.make_attribute("decoder", decoder))
    feeds = [
        {"input_ids": np.random.default_rng(i).integers(1, 64, (4, 6), "i4")} for i in range(8)
    ]
    result = untimed(model, feeds, effort=effort)
    assert result.model.ByteSize() < 0.4 * model.ByteSize()
    (inner,) = (a.g for n in result.model.graph.node for a in n.attribute if a.name == "decoder")
    assert [v.name for v in (*inner.input, *inner.output)] == [
        v.name for v in (*decoder.input, *decoder.output)
    ]
    assert sqnr(model, result.model, feeds) > 20


CHANGED = {
    "window": "w1 = HammingWindow(size)  s = Mul(x, w1)  y = MatMul(s, w)",
    "own window": "w1 = HammingWindow<alpha=0.7, beta=0.2, periodic=0>(size)  y = Mul(x, w1)",
    "Gemm": "y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, bias)",
}


@pytest.mark.parametrize("kind", CHANGED)
@pytest.mark.recent
def test_lowering_the_opset_keeps_the_meaning(kind):
    model, feeds = one_op(TOKENS, CHANGED[kind], 29, size=np.array(64)), batches(*TOKENS)
    lowered = untimed(model, feeds, enabled_op_types={"Conv"}).model
    (want,) = ReferenceEvaluator(model).run(None, feeds[0])
    np.testing.assert_allclose(session(lowered).run(None, feeds[0])[0], want, atol=1e-4)


@pytest.mark.recent
def test_a_lowering_that_goes_wrong_is_found_by_running_it(monkeypatch):
    monkeypatch.setattr(changed_ops, "_CHANGED_AT", 99)
    model = one_op(TOKENS, CHANGED["window"], 29, size=np.array(64))
    with pytest.raises(ModelError, match="Export it at opset 27"):
        untimed(model, batches(*TOKENS))


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "ceil"])
@pytest.mark.parametrize("scale", [0.6, 1.5, 2])
def test_raising_the_opset_keeps_an_old_resize(rounding, scale):
    mode = f'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="{rounding}"'
    more = {"roi": np.zeros(0), "factors": [1.0, 1, scale, scale]}
    model = one_op(PICTURES, f"r = Resize<{mode}>(x, roi, factors)  y = Conv(r, k)", 11, **more)
    result = untimed(model, batches(*PICTURES), effort="fast").model
    assert (b"tf_half_pixel" in result.SerializeToString()) == (result.opset_import[0].version < 13)
    assert op_types(result)["Resize"] == 1
    assert sqnr(model, result, batches(*PICTURES, seed=50)) > 25
