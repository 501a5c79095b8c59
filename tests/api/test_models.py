"""Whole models, each with one trait that real exports have."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import batches, build, kernels, normal, op_types, session, sqnr, weights
from onnx import helper, numpy_helper

from quantizer import ModelError, QuantizerConfig, quantize

FLOAT_PRODUCTS = {"MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Conv", "FusedConv", "LSTM"}
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
W, V = weights(64, 64), weights(64, 64, seed=1)
FILTER = weights(16, 16, 3, 3)
ROWS, IMAGES, STEPS = batches(8, 64), batches(2, 16, 8, 8), batches(5, 4, 64)
LSTM = {"lw": normal(1, 128, 64, std=0.12), "lr": normal(1, 128, 32, std=0.12)}


@pytest.fixture(params=["fast", "balanced"])
def effort(request):
    return request.param


def check(model, feeds, effort="fast", *, integer=True, reference=None, source=None, **options):
    """Quantize, and require a valid, faithful model with the same interface."""
    result = quantize(source or model, QuantizerConfig(effort=effort, **options), feeds)
    onnx.checker.check_model(result.model)
    assert list(result.model.graph.output) == list(model.graph.output)
    assert sqnr(reference or model, result.model, feeds) > 22
    assert all(op.reason for op in result.plan.ops)
    if integer:
        # The search may leave a layer this small in float arithmetic, but the plan must say so.
        products = [op for op in result.plan.ops if op.op_type in FLOAT_PRODUCTS]
        planned = sum(not op.form.is_integer for op in products)
        running = sum(n for kernel, n in kernels(result.model).items() if kernel in FLOAT_PRODUCTS)
        assert running == planned
        assert effort != "fast" or not running
    return result


def rows(body, outputs="float[8,64] y", opset=17, **constants):
    """A model of an [8, 64] input, with the weights `w` and `v` at hand."""
    return build(f"g (float[8,64] x) => ({outputs}) {{ {body} }}", opset, w=W, v=V, **constants)


def images(body, outputs="float[2,C,H,W] y", opset=17, **constants):
    text = f"g (float[2,16,8,8] x) => ({outputs}) {{ {body} }}"
    return build(text, opset, k=FILTER, **constants)


def steps(body, outputs, opset=17, **constants):
    return build(f"g (float[5,4,64] x) => ({outputs}) {{ {body} }}", opset, **constants)


def decisions(result, op_type):
    return [op for op in result.plan.ops if op.op_type == op_type]


def forms(result, op_type):
    return [op.form.value for op in decisions(result, op_type)]


def classifier(opset):
    body = """c = Conv(x, k, b)  r = Relu(c)  p = MaxPool<kernel_shape=[3,3], strides=[3,3]>(r)
              f = Flatten(p)  h = Gemm(f, w, d)  t = Tanh(h)  m = MatMul(t, v)  y = Softmax(m)"""
    model = images(body, "float[2,64] y", opset, b=normal(16), w=W, v=V, d=normal(64))
    model.ir_version = max(4, helper.find_min_ir_version_for(model.opset_import))
    return model


@pytest.mark.parametrize(
    "opset", [*range(7, 23), *(pytest.param(n, marks=pytest.mark.recent) for n in range(23, 29))]
)
def test_every_opset_reaches_integer_kernels(opset):
    check(classifier(opset), IMAGES, reference=classifier(17))


def test_an_op_that_its_opset_lacks_gets_a_hint_on_the_opset():
    model = images("c = Conv(x, k) y = Gelu(c)", opset=17)
    with pytest.raises(ModelError, match=r"(?s)Gelu.*opset lacks"):
        quantize(model, QuantizerConfig(), IMAGES)


def test_ir3_initializers_are_weights_and_not_inputs(effort):
    model = classifier(8)
    model.ir_version = 3
    for t in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(t.name, t.data_type, t.dims))
    assert [value.name for value in check(model, IMAGES, effort).model.graph.input] == ["x"]


@pytest.mark.parametrize(
    ("opset", "middle"),
    [
        (7, 'u = Upsample<scales=[1.0,1.0,2.0,2.0], mode="linear">(c)'),
        (9, "s = Constant<value=float[4]{1,1,2,2}>()  u = Upsample(c, s)"),
        (9, "i = Constant<value=int64[1,1,1,2]{3,1}>() n = Constant<value=float[1,1,1,2]{1,2}>()"
            "u = Scatter<axis=3>(c, i, n)"),
        (8, "u = ImageScaler<scale=0.5, bias=[" + ",".join(["0.1"] * 16) + "]>(c)"),
        (8, "u = Affine<alpha=0.5, beta=0.1>(c)"),
        (9, "u = Crop<border=[1,2,2,0]>(c)"),
        (9, "u = Crop<border=[1,2,0,0], scale=[3,4]>(c)"),
        (8, "u = MeanVarianceNormalization<normalize_variance=0>(c)"),
        (8, "u = ScaledTanh<alpha=2.0, beta=0.5>(c)"),
        (8, "u = ParametricSoftplus<alpha=2.0, beta=0.5>(c)"),
        (8, "u = ThresholdedRelu<alpha=0.0>(c)"),
        (8, "u = MeanVarianceNormalization<across_channels=1>(c)"),
    ],
)  # fmt: skip
def test_deprecated_ops(opset, middle):
    check(images(f"c = Conv(x, k) {middle} y = Conv(u, k)", opset=opset), IMAGES)


@pytest.mark.parametrize(
    "imports",
    [
        [("ai.onnx", 12)],
        [("", 17), ("ai.onnx", 17)],
        [("ai.onnx.ml", 2), ("com.microsoft", 1), ("unused.vendor", 99), ("", 11)],
    ],
)
def test_odd_imports(imports):
    model = classifier(17)
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in imports)
    check(model, IMAGES, reference=classifier(17))


def test_weights_computed_from_constant_nodes(effort):
    model = rows("c = Concat<axis=0>(top, low)  t = Transpose(c)  n = Neg(t)  y = MatMul(x, n)")
    for name, half in (("top", W[:32]), ("low", W[32:])):
        node = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(half))
        model.graph.node.insert(0, node)
    check(model, ROWS, effort)


def test_a_tied_weight_is_stored_once_and_a_shared_bias_fits_both(effort):
    body = "h = Gemm(x, w, b)  t = Sin(h)  s = Mul(t, big)  y = Gemm(s, w, b)"
    result = check(rows(body, b=normal(64), big=np.float32(30)), ROWS, effort)
    assert sum(np.prod(t.dims) == 64 * 64 for t in result.model.graph.initializer) == 1


def test_missing_and_clashing_names(effort):
    body = """w_scale = MatMul(x, w)  w_quantized = Tanh(w_scale)  x_scale = MatMul(w_quantized, v)
              x_zero_point = Sin(x_scale)  y = MatMul(x_zero_point, w)"""
    model = rows(body)
    model.graph.node[0].name, model.graph.node[1].name = "x_scale", "MatMul"
    check(model, ROWS, effort)


LAYERS = {
    "MatMul": "[it] out = MatMul(row, w)",
    "Gemm": "[it] out = Gemm<transB=1>(row, w, b)",
    "LSTM": """seq = Unsqueeze(row, zero)  [it] "", h = LSTM<hidden_size=32>(seq, lw, lr)
               half = Squeeze(h, zero)  out = Concat<axis=1>(half, half)""",
}
BODIES = {
    "If": """top = ReduceMax<keepdims=0>(x)  go = Greater(top, limit)
        row = ReduceMean<axes=[0], keepdims=0>(x)
        y = If(go) <then_branch = a () => (float[4,64] out) { LAYER },
                    else_branch = e () => (float[4,64] other) { other = Neg(row) }>""",
    "Loop": """y = Loop(five, "") <body = l (int64 i, bool c) => (bool d, float[4,64] out) {
        d = Identity(c)  row = Gather(x, i)  LAYER }>""",
    "Scan": """y = Scan(x) <num_scan_inputs=1,
        body = s (float[4,64] row) => (float[4,64] out) { LAYER }>""",
}  # fmt: skip


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("flow", BODIES)
def test_layers_in_subgraphs_are_dynamic(flow, layer, effort):
    output = "float[4,64] y" if flow == "If" else "float[5,4,64] y"
    constants = {"w": W, "b": normal(64), "zero": [0], "five": 5, "limit": 0.0, **LSTM}
    model = steps(BODIES[flow].replace("LAYER", LAYERS[layer]), output, **constants)
    # Left to itself, tuning finds these layers too small for integer arithmetic.
    asked = {"it": {"form": "dynamic"}} if effort == "balanced" else {}
    result = check(model, STEPS, effort, overrides=asked)
    assert forms(result, layer) == ["dynamic" if asked or layer == "LSTM" else "dynamic_row"]


def test_a_conv_in_a_subgraph_is_stored_in_int8():
    body = """top = ReduceMax<keepdims=0>(x)  go = Greater(top, limit)
        y = If(go) <then_branch = a () => (float[2,16,6,6] p) { p = Conv(x, k) },
                    else_branch = e () => (float[2,16,6,6] q) { n = Neg(x)  q = Conv(n, k) }>"""
    result = check(images(body, limit=0.0), IMAGES, integer=False)
    assert forms(result, "Conv") == ["storage"] * 2
    assert all("subgraph" in op.reason for op in decisions(result, "Conv"))


def test_nested_local_functions_with_attributes(effort):
    header = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'
    model = rows("h = my.Block(x, w)  y = my.Dense<flip=0>(h, v)")
    model.opset_import.append(helper.make_opsetid("my", 1))
    for text in (
        "Dense <flip> (a, m) => (o) { o = Gemm<transB: int = @flip>(a, m) }",
        "Block (a, m) => (o) { d = my.Dense<flip=1>(a, m)  o = Tanh(d) }",
    ):
        model.functions.append(onnx.parser.parse_function(header + text))
    check(model, ROWS, effort)


def typed(kind, dtype):
    body = "h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, v)"
    model = build(f"g ({kind}[8,64] x) => ({kind}[8,64] y) {{ {body} }}")
    for name, array in (("w", W), ("v", V)):
        model.graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
    model.graph.node[0].name = "first"
    return model, [{"x": feed["x"].astype(dtype)} for feed in ROWS]


def test_float16(effort):
    check(*typed("float16", np.float16), effort)


@pytest.mark.parametrize("float32_interface", [False, True])
def test_an_excluded_float16_weight_keeps_its_size(float32_interface, effort):
    model, feeds = typed("float16", np.float16)
    if float32_interface:
        body = """a = Cast<to=10>(x)  [first] h = MatMul(a, p)  t = Tanh(h)  m = MatMul(t, q)
                  y = Cast<to=1>(m)"""
        model, feeds = rows(body, p=W.astype(np.float16), q=V.astype(np.float16)), ROWS
    result = check(model, feeds, effort, integer=False, excluded_op_ids={"first"})
    assert max(len(t.raw_data) for t in result.model.graph.initializer) == 2 * W.size


def test_an_excluded_float16_weight_keeps_its_size_after_folding():
    text = "g (float16[8,64] x) => (float16[8,64] y) { [first] h = Gemm(x, w)  y = Mul(h, gain) }"
    model = build(text, w=W.astype(np.float16), gain=normal(64).astype(np.float16))
    feeds = [{"x": ROWS[0]["x"].astype(np.float16)}]
    result = check(model, feeds, integer=False, excluded_op_ids={"first"})
    assert result.model.ByteSize() < 1.1 * model.ByteSize()


def test_float64_stays_as_it_is_with_a_reason(effort):
    result = check(*typed("double", np.float64), effort, integer=False)
    assert all("float64" in op.reason for op in decisions(result, "MatMul"))


def test_external_data_from_a_path(tmp_path, effort):
    path = tmp_path / "model.onnx"
    onnx.save(classifier(17), path, save_as_external_data=True, location="data", size_threshold=0)
    result = check(classifier(17), IMAGES, effort, source=path)
    (tmp_path / "data").unlink()
    result.save(tmp_path / "int8.onnx")
    assert sqnr(classifier(17), onnx.load(tmp_path / "int8.onnx"), IMAGES) > 22


def test_dynamic_shapes_and_an_empty_batch(effort):
    text = """g (float[N,T,64] x) => (float[N,T,64] y)
              { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }"""
    feeds = [{"x": normal(n, t, 64)} for n, t in ((2, 0), (1, 30), (0, 3), (4, 9))]
    check(build(text, w=W, v=V), feeds, effort)


def test_unknown_shapes_behind_runtime_ops(effort):
    body = """h = MatMul(x, w)  g = com.microsoft.BiasGelu(h, b)  m = MatMul(g, v)  a = Add(m, b)
              q = com.microsoft.QuickGelu(a)  r = Relu(q)  t = Transpose(r)  u = Transpose(t)
              y = Gemm(u, w)"""
    model = rows(body, b=normal(64))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert forms(check(model, ROWS, effort), "BiasGelu") == ["float"]


@pytest.mark.recent
def test_integers_of_unknown_type_are_not_quantized(effort):
    body = """h = MatMul(x, w)  i = ArgMax<axis=1, keepdims=0>(h)
              e = com.microsoft.ExpandDims(i, at)
              d = Add(e, e)  s = Sub(d, d)  f = Cast<to=1>(s)  a = Add(h, f)  y = MatMul(a, v)"""
    model = rows(body, at=np.int32(1))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    check(model, ROWS, effort)


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_masks(fill, effort):
    body = "h = MatMul(x, w)  m = Add(h, mask)  s = Softmax(m)  y = MatMul(s, v)"
    check(rows(body, mask=np.where(np.tri(8, 64, 4), 0, fill)), ROWS, effort)


def test_nan_that_the_graph_removes_again(effort):
    body = """h = MatMul(x, w)  n = Sqrt(x)  p = Mul(n, h)  bad = IsNaN(p)  c = Where(bad, h, p)
              y = MatMul(c, v)"""
    check(rows(body), ROWS, effort)


def test_joined_ranges_keep_the_narrow_one(effort):
    body = """a = Conv(x, k)  b = Conv(x, wide)  j = Concat<axis=1>(a, b)
              t = Transpose<perm=[0,1,3,2]>(j)  y, z = Split<axis=1>(t)"""
    check(images(body, "float[2,16,6,6] y, float[2,16,6,6] z", wide=FILTER * 900), IMAGES, effort)


def test_an_input_that_cannot_take_8_bits(effort):
    gain = np.where(np.arange(16) == 0, 3000, 1).reshape(16, 1, 1).astype(np.float32)
    model = images("s = Mul(x, gain)  y = Conv(s, k)", gain=gain)
    result = check(model, IMAGES, effort, integer=False)
    assert forms(result, "Conv") == ["storage"]
    assert "to zero" in decisions(result, "Conv")[0].reason


def test_a_bias_too_large_for_int32(effort):
    check(rows("y = Gemm(x, tiny, b)", tiny=W * 1e-8, b=normal(64) * 50), ROWS, effort)


def test_a_partly_quantized_model(effort):
    body = """q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, codes, z)  f = Cast<to=1>(i)
              both = Mul(s, step)  h = Mul(f, both)  y = MatMul(h, v)"""
    model = rows(body, codes=np.rint(W * 100).astype(np.int8), step=0.01)
    assert "quantized" in decisions(check(model, ROWS, effort), "MatMulInteger")[0].reason


def test_sequence_and_integer_outputs(effort):
    body = """h = MatMul(x, w)  parts = SplitToSequence(h)  size = Shape(h)
              best = ArgMax<axis=1, keepdims=0>(x)"""
    model = rows(body, "seq(float[1,64]) parts, int64[2] size, int64[8] best")
    result = quantize(model, QuantizerConfig(effort=effort), ROWS)
    want, got = (session(m).run(None, ROWS[0]) for m in (model, result.model))
    np.testing.assert_allclose(got[0], want[0], atol=0.15)
    np.testing.assert_equal(got[1:], want[1:])
    assert forms(result, "MatMul") != ["float"]
    assert ("MatMul" in kernels(result.model)) == (forms(result, "MatMul") == ["storage"])


@pytest.mark.parametrize(
    ("body", "output", "shape", "reason"),
    [
        ("y = MatMul(m, x)", "[96,64]", (96, 8), "left"),
        ("y = Gemm<transB=1>(m, x)", "[96,8]", (96, 64), "left"),
        ("y = Gemm<transA=1>(m, x)", "[96,64]", (8, 96), "left"),
        ("y = MatMul(m, x)", "[64]", (8,), "left"),
        ("y = MatMul(x, m)", "[3,8,32]", (3, 64, 32), "2-D"),
        ("y = MatMul(x, m)", "[8]", (64,), "2-D"),
        ("y = Gemm<transA=1>(x, m)", "[64,96]", (8, 96), "transA"),
    ],
)
def test_weights_that_no_integer_kernel_takes(body, output, shape, reason, effort, monkeypatch):
    monkeypatch.setattr("quantizer.search.speed_passes.SPEED_PASSES", [])  # one would turn them
    result = check(rows(body, f"float{output} y", m=normal(*shape)), ROWS, effort, integer=False)
    layer = result.plan.ops[-1]
    if effort == "balanced" and len(shape) == 1:
        assert (layer.form, "too small" in layer.reason) == ("float", True)
    else:
        assert (layer.form, reason in layer.reason) == ("storage", True)


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_gather_on_any_axis(axis, effort):
    text = f"g (int64[2,3] x) => (float[A,B,C] y) {{ y = Gather<axis={axis}>(table, x) }}"
    feeds = [{"x": np.array([[0, 5, -1], [63, 2, 2]])}]
    result = check(build(text, table=W), feeds, effort)
    assert result.model.ByteSize() < W.nbytes / 2


@pytest.mark.parametrize(
    ("op_type", "outputs"),
    [("LSTM", "y"), ("LSTM", '"", y'), ("LSTM", '"", "", y'), ("GRU", "y"), ("GRU", '"", y')],
)
def test_recurrent_layers_with_omitted_outputs(op_type, outputs, effort):
    gates = {name: array[:, : 128 if op_type == "LSTM" else 96] for name, array in LSTM.items()}
    shape = "[5,1,4,32]" if outputs == "y" else "[1,4,32]"
    model = steps(f"{outputs} = {op_type}<hidden_size=32>(x, lw, lr)", f"float{shape} y", **gates)
    result = check(model, STEPS, effort)
    assert forms(result, op_type) != ["float"]


@pytest.mark.parametrize("passed", ["float[8,64] x", "float[64,64] w"])
def test_an_input_or_a_weight_that_is_also_an_output(passed, effort):
    model = rows("y = MatMul(x, w)", f"{passed}, float[8,64] y")
    result = check(model, ROWS, effort)
    want, got = (session(m).run(None, ROWS[0])[0] for m in (model, result.model))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [("s = Sin(x)  y = Add(s, x)", "float[8,64] y"), ("", "float[8,64] x")],
)
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_nothing_to_quantize(body, outputs, dtype, effort):
    model = build(f"g (float[8,64] x) => ({outputs}) {{ {body} }}".replace("float", dtype))
    feeds = [{"x": ROWS[0]["x"].astype(np.float16 if dtype == "float16" else np.float32)}]
    assert "QuantizeLinear" not in op_types(check(model, feeds, effort).model)


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_architectures_that_onnx_ships(name):
    path = LIGHT / f"light_{name}.onnx"
    if not path.exists():
        pytest.skip("this build of onnx has no test data")
    model = onnx.load(path)
    feeds = batches(1, 3, 224, 224, count=1, name=session(model).get_inputs()[0].name)
    check(model, feeds, integer=name == "squeezenet")  # one of ShuffleNet's tensors is too wide
