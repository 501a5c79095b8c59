"""Preparing keeps a model's function and interface, and leaves one plain form."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import build, normal, op_types, session, weights
from onnx import helper, numpy_helper

from quantizer.graph.basics import all_nodes, all_values, constant_of
from quantizer.graph.op_ids import positions, tag_ops
from quantizer.io.loading import load_model
from quantizer.passes.prepare import prepare

MATRIX = "g (float[4, 8] x) => (float[4, 8] y)"
IMAGE = "g (float[2, 4, 6, 6] x) => (float[n, c, h, w] y)"


def prepared(proto):
    model = load_model(proto)
    tag_ops(model)
    return prepare(model)


def checked(proto, reference=None, tolerance=1e-5, **feed):
    """The prepared model, once it has shown every invariant and the original's outputs."""
    model = prepared(proto)
    result = ir.to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    assert result == ir.to_proto(prepared(proto))
    constants = {tensor.name for tensor in proto.graph.initializer}
    assert list(result.graph.input) == [v for v in proto.graph.input if v.name not in constants]
    assert result.graph.output == proto.graph.output
    for items in (all_nodes(model), [value for value in all_values(model) if value.name]):
        assert len({item.name for item in items}) == len(items)
    assert not any(graph.initializers for graph in model.graph.subgraphs())
    assert not result.functions and "Constant" not in op_types(result)
    x = model.graph.inputs[0]
    feed = {"x": normal(*x.shape).astype(x.dtype.numpy()), **feed}
    wanted = session(reference or proto).run(None, feed)
    for got, want in zip(session(result).run(None, feed), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    return model


def types(model):
    return [node.op_type for node in all_nodes(model)]


def batch_norm(channels):
    values = {name: normal(channels, seed=i) for i, name in enumerate(["gain", "offset", "mean"])}
    return {**values, "var": 0.5 + normal(channels) ** 2}


def test_metadata_survives_and_initializers_leave_the_inputs():
    proto = build(f"{MATRIX} {{ y = MatMul(x, w) }}", opset=8, w=weights(8, 8))
    proto.graph.input.append(helper.make_tensor_value_info("w", 1, [8, 8]))
    proto.ir_version, proto.producer_name, proto.doc_string = 3, "maker", "about"
    helper.set_model_props(proto, {"labels": "a,b"})
    model = checked(proto)
    assert (model.producer_name, model.doc_string, model.graph.name) == ("maker", "about", "g")
    assert model.metadata_props == {"labels": "a,b"} and model.ir_version >= 4


def test_nodes_are_sorted_and_dead_ones_removed():
    text = f"{MATRIX} {{ y = Relu(a) dead = Add(a, w) a = Neg(x) }}"
    model = checked(build(text, w=normal(8)))
    assert types(model) == ["Neg", "Relu"] and not model.graph.initializers


def test_stale_value_info_is_replaced():
    model = checked(build(f"{MATRIX} <float[9] a> {{ a = Neg(x) y = Relu(a) }}"))
    assert model.graph[0].outputs[0].shape == [4, 8]


def test_unknown_op_stays_and_keeps_its_declared_type():
    proto = build(f"{MATRIX} <float[4, 8] a> {{ a = my.Op(w) b = Neg(a) y = Add(x, b) }}", w=1.0)
    proto.opset_import.append(helper.make_opsetid("my", 2))
    model = prepared(proto)
    assert types(model) == ["Op", "Neg", "Add"] and model.opset_imports["my"] == 2
    assert model.graph[1].outputs[0].dtype == ir.DataType.FLOAT


def test_every_kind_of_constant_is_lifted():
    proto = build("""g (float[4, 8] x) => (float[4, 8] y, int64 count, int64 words) {
        a = Constant<value_float = 2.0>() b = Constant<value_floats = [3.0]>()
        shape = Constant<value_ints = [4, 8]>() count = Constant<value_int = 7>()
        text = Constant<value_strings = ["a", "b"]>() words = Size(text)
        h = Mul(x, a) i = Add(h, b) y = Reshape(i, shape) }""")
    checked(proto)


def test_sparse_constant_node_is_lifted():
    proto = build(f"{MATRIX} {{ y = Add(x, s) }}")
    parts = map(numpy_helper.from_array, (np.float32([5]), np.int64([3])))
    sparse = helper.make_sparse_tensor(*parts, [8])
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    checked(proto, build(f"{MATRIX} {{ y = Add(x, s) }}", s=5 * np.eye(8)[3]))


@pytest.mark.parametrize("flag", [True, False])
def test_constants_fold_across_scopes_and_clashing_names_part(flag):
    text = """g (float[4, 8] x, bool c) => (float[4, 8] y, float z) {
        doubled = Add(w, w)
        y, z = If(c) <
            then_branch = t () => (float[4, 8] r, float k) <float k = {2}> {
                v = Transpose(doubled) [same] r = MatMul(x, v) },
            else_branch = e () => (float[4, 8] r, float n) <float k = {3}> {
                v = Mul(doubled, k) [same] r = MatMul(x, v) n = Neg(k) }> }"""
    model = checked(build(text, w=weights(8, 8)), c=np.array(flag))
    assert sorted(types(model)) == ["Identity", "Identity", "If", "MatMul", "MatMul"]


def test_functions_are_inlined_with_their_calls_ids():
    proto = build(f"""{MATRIX} {{ h, same = local.Outer<slope = 0.3>(x) y = local.Inner(h, same) }}
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        Outer <slope> (a) => (b, c) {{ c = Neg(a) b = local.Inner<slope: float = @slope>(a, c) }}
        <domain: "local", opset_import: ["" : 17]>
        Inner <slope: float = 0.1> (a, b) => (r) {{
            yes = Constant<value = bool {{1}}>() h = LeakyRelu<alpha: float = @slope>(a)
            r = If(yes) <then_branch = t () => (float[4, 8] o) {{ o = Add(h, b) }},
                         else_branch = e () => (float[4, 8] o) {{ o = Sub(h, b) }}> }}""")
    proto.opset_import.append(helper.make_opsetid("local", 1))
    reference = build(f"""{MATRIX} {{ n = Neg(x) a = LeakyRelu<alpha = 0.3>(x) h = Add(a, n)
        b = LeakyRelu<alpha = 0.1>(h) y = Add(b, n) }}""")
    model = checked(proto, reference)
    assert [positions(n) for n in all_nodes(model) if n.op_type == "Add"] == [(0,), (1,)]
    assert model.opset_imports == {"": 17}


def test_odd_opset_imports_are_cleaned():
    proto = build(f"{MATRIX} {{ y = Relu(x) }}")
    proto.opset_import.extend(helper.make_opsetid(*i) for i in [("ai.onnx", 17), ("unused", 1)])
    assert checked(proto).opset_imports == {"": 17}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales = [1.0, 1.0, 1.5, 2.0], mode = "linear">(x)'),
        (7, "y = BatchNormalization<spatial = 1>(x, gain, offset, mean, var)"),
        (9, "y = Upsample(x, grow)"),
        (9, "y = Clip<max = 0.5>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 2.0>(x)"),
        (9, "y = Slice<starts = [1], ends = [4], axes = [2]>(x)"),
        (9, "v, i = TopK<k = 2>(x) y = Scatter<axis = 2>(x, i, v)"),
        (9, "a, mask = Dropout<ratio = 0.2>(x) y = Relu(a)"),
        (10, "y = Resize(x, grow)"),
        (10, "y = Resize(x, mixed)"),
        (10, 'y = Resize<mode = "linear">(x, mixed)'),
        (
            11,
            "a = ReduceSum<axes = [1]>(x) b = Squeeze<axes = [1]>(a) y = Unsqueeze<axes = [0]>(b)",
        ),
        (11, "y, rest = Split<axis = 1, split = [1, 3]>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = -2>(x)"),
        (11, "y = Hardmax<axis = 2>(x)"),
    ],
)
def test_old_ops_are_upgraded(opset, body):
    scales = {"grow": [1, 1, 1.7, 2], "mixed": [1, 1, 0.7, 1.7]}
    model = checked(build(f"{IMAGE} {{ {body} }}", opset, **scales, **batch_norm(4)))
    assert model.opset_imports == {"": 13} and all(map(positions, all_nodes(model)))


def test_old_softmax_on_the_last_axis_needs_no_reshape():
    model = checked(build(f"{IMAGE} {{ y = Softmax<axis = 3>(x) }}", opset=11))
    assert types(model) == ["Softmax"]


def test_opset_stays_when_an_op_has_no_equivalent():
    text = f"{IMAGE} {{ a = Clip<min = 0.0>(x) y = DynamicSlice(a, start, end) }}"
    model = prepared(build(text, opset=9, start=[0], end=[1]))
    assert model.opset_imports == {"": 9} and "min" in model.graph[0].attributes


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Cast<to = 1>(x)", 27),
        ("y = SpaceToDepth<blocksize = 2>(x)", 27),
        ('y = SpaceToDepth<blocksize = 2, mode = "CRD">(x)', 28),
        ("y = Mod(x, x)", 28),
    ],
)
@pytest.mark.recent
def test_newest_opset_is_lowered_when_the_meaning_stays(body, opset):
    assert prepared(build(f"{IMAGE} {{ {body} }}", opset=28)).opset_imports == {"": opset}


@pytest.mark.recent
def test_versions_beyond_the_runtime_are_lowered():
    text = f"{MATRIX} {{ y = Gemm(x, w) }}"
    proto = build(text, opset=29, w=weights(8, 8))
    proto.ir_version = onnx.IR_VERSION
    checked(proto, build(text, w=weights(8, 8)))


def test_float16_is_computed_in_float32():
    text = """g (float16[4, 8] x, bool c) => (float16[4, 8] y, float16[4, 8] h) {
        h = MatMul(x, w) s = Shape(x) ones = ConstantOfShape<value = float16[1] {15360}>(s)
        y = If(c) <then_branch = t () => (float16[4, 8] a) { k = Cast<to = 10>(c) m = Mul(ones, k)
                                                             a = Add(h, m) },
                   else_branch = e () => (float16[4, 8] b) { b = Neg(h) }> }"""
    proto = build(text, w=weights(8, 8).astype(np.float16))
    model = checked(proto, tolerance=1e-2, c=np.array(True))
    halves = {value.name for value in all_values(model) if value.dtype == ir.DataType.FLOAT16}
    assert halves == {"x", "y", "h"}


def test_large_results_fold_only_as_weights_and_are_shared():
    text = """g (float[128, 128] x) => (float[128, 128] y) {
        shape = Shape(like) v = Expand(k, shape) w = Expand(k, shape) mask = Expand(k, size)
        a = MatMul(x, v) b = MatMul(a, w) y = Add(b, mask) }"""
    model = checked(build(text, k=0.01, like=normal(128, 128), size=[128, 128]))
    assert types(model) == ["Expand", "MatMul", "MatMul", "Add"]
    assert model.graph[1].inputs[1] is model.graph[2].inputs[1]


def test_quantizers_and_random_ops_are_not_folded():
    text = f"""{MATRIX} {{ q = QuantizeLinear(w, s) d = DequantizeLinear(q, s)
        r = RandomUniformLike(s) a = Gemm<alpha = 2.0>(x, d) b = Add(a, s) y = Add(b, r) }}"""
    model = prepared(build(text, w=weights(8, 8), s=0.1))
    assert len(model.graph) == 6 and "alpha" in model.graph[3].attributes


def test_a_failing_constant_does_not_stop_the_others():
    text = f"{MATRIX} {{ t = Transpose(w) bad = Gather(w, i) v = Neg(t) y = Gemm(x, v, bad) }}"
    assert types(prepared(build(text, w=weights(8, 8), i=99))) == ["Gather", "Gemm"]


def test_weights_fold_through_a_sequence():
    text = f"{MATRIX} {{ s = SplitToSequence(w, n) v = SequenceAt(s, i) y = MatMul(x, v) }}"
    assert types(checked(build(text, w=weights(16, 8), n=8, i=1))) == ["MatMul"]


def test_identities_go_unless_an_output_needs_them():
    text = """g (float[4, 8] x) => (float[4, 8] y, float[4, 8] z) {
        a = Identity(x) b = Dropout(a) c = Relu(b) y = Identity(c) z = Identity(x) }"""
    assert types(checked(build(text))) == ["Relu", "Identity"]


def test_training_dropout_stays():
    model = prepared(build(f"{MATRIX} {{ y = Dropout(x, r, t) }}", r=0.5, t=True))
    assert types(model) == ["Dropout"]


@pytest.mark.parametrize(
    ("signature", "layer", "shape", "channels"),
    [
        (IMAGE, "Conv(x, w)", (6, 4, 3, 3), (6, 1, 1)),
        (IMAGE, "Conv<group = 2>(x, w, gain)", (6, 2, 3, 3), (1, 6, 1, 1)),
        (IMAGE, "ConvTranspose<group = 2>(x, w)", (4, 3, 3, 3), (6, 1, 1)),
        (MATRIX, "Gemm<alpha = 0.5, beta = 2.0>(x, w, k)", (8, 8), (8,)),
        (MATRIX, "Gemm<transB = 1, beta = 3.0>(x, w)", (8, 8), (1, 8)),
    ],
)
def test_affine_chain_folds_into_the_layer(signature, layer, shape, channels):
    text = f"""{signature} {{ a = {layer} b = BatchNormalization(a, gain, offset, mean, var)
        c = Mul(k, b) d = Mul(c, s) e = Add(d, s) y = Mul(e, k) }}"""
    count = int(np.prod(channels))
    model = checked(build(text, w=weights(*shape), s=normal(*channels), k=0.7, **batch_norm(count)))
    layer, trailing = model.graph
    assert positions(layer) == (0, 1, 2, 3, 4) and trailing.op_type == "Mul"
    assert (layer.inputs[1].name, layer.outputs[0].name) == ("w", "e")
    assert constant_of(layer.inputs[2]).shape == (count,)


@pytest.mark.parametrize(
    "tail", ["y = Add(a, row)", "b = Add(a, k) y = Add(a, b)", "y = Mul(a, k)", "y = Add(a, inf)"]
)
def test_other_arithmetic_stays(tail):
    constants = {"w": weights(6, 4, 1, 1), "row": normal(6), "k": 2.0, "inf": -np.inf}
    proto = build(f"{IMAGE} {{ a = Conv(x, w) {tail} }}", **constants)
    assert len(checked(proto).graph) == len(proto.graph.node)


def test_shared_parameters_are_copied():
    text = f"{IMAGE} {{ a = Conv(x, w, b) c = Mul(a, k) d = Conv(x, w, b) y = Add(c, d) }}"
    model = checked(build(text, w=weights(6, 4, 1, 1), b=normal(6), k=-2.0))
    assert types(model) == ["Conv", "Conv", "Add"]
    np.testing.assert_array_equal(constant_of(model.graph.initializers["w"]), weights(6, 4, 1, 1))
