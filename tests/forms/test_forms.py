"""Each form, asked for through `overrides`, computes what the float op does."""

from itertools import product

import numpy as np
import pytest
from helpers import batches, build, kernels, normal, op_types, session, sqnr, weights

from quantizer import ConfigError, QuantizerConfig, quantize

FORMS = ["static", "dynamic", "dynamic_row", "blockwise", "storage", "float"]
CHOICES = [c for c in product(FORMS, ["cpu", "portable"]) if c != ("blockwise", "portable")]
KERNELS = {
    "static": {"QGemm", "QLinearMatMul", "MatMulIntegerToFloat"},
    "dynamic": {"DynamicQuantizeMatMul"},
    "dynamic_row": {"MatMulIntegerToFloat", "MatMulInteger"},
    "blockwise": {"MatMulNBits"},
}
PRODUCTS = {
    "MatMul": "[layer] y = MatMul(x, w)",
    "MatMul and bias": "[layer] h = MatMul(x, w)  y = Add(h, b)",
    "Gemm": "[layer] y = Gemm(x, w)",
    "Gemm and bias": "[layer] y = Gemm<transB=1>(x, t, b)",
}
LEADS = [("MatMul", ()), ("MatMul and bias", ()), ("MatMul", (2, 3, 5))]
LEADS += [("MatMul and bias", (3, 5)), *((kind, (5,)) for kind in PRODUCTS)]


def as_form(model, form, feeds, **options):
    options = {"effort": "fast", "timing": False, "min_sqnr_db": -99, **options}
    config = QuantizerConfig(overrides={"layer": {"form": form}}, progress=False, **options)
    return quantize(model, config, feeds)


def product_model(kind, rank, inputs=37, outputs=11, opset=17):
    lead, w = "".join(f"{name}," for name in "abc"[:rank]), weights(inputs, outputs)
    text = f"""g (float[{lead}{inputs}] x) => (float[{lead}{outputs}] y)
        {{ {PRODUCTS[kind]} }}"""
    return build(text, opset, w=w, t=w.T, b=normal(outputs))


@pytest.mark.filterwarnings("ignore:No op was quantized")
@pytest.mark.parametrize(
    ("kind", "lead", "effort"),
    [*((kind, lead, "fast") for kind, lead in LEADS), ("MatMul and bias", (), "balanced")],
)
@pytest.mark.parametrize(("form", "target"), CHOICES)
def test_a_product_in_each_form(form, target, kind, lead, effort):
    model, feeds = product_model(kind, len(lead)), batches(*lead, 37)
    result = as_form(model, form, feeds, target=target, effort=effort)
    assert next(op.form for op in result.plan.ops if op.name == "layer") == form
    assert sqnr(model, result.model, feeds) > 28
    picked = set(kernels(result.model))
    if form in KERNELS:
        assert picked & KERNELS[form]
        assert not picked & {"MatMul", "Gemm", "FusedMatMul", "FusedGemm"}
    else:
        assert not picked & {"Cast", "Mul", "DequantizeLinear"}


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 9), (31, 1), (33, 2), (130, 67)])
@pytest.mark.parametrize("form", FORMS[:-1])
def test_odd_sizes(form, inputs, outputs):
    model, feeds = product_model("MatMul and bias", 1, inputs, outputs, 21), batches(9, inputs)
    assert sqnr(model, as_form(model, form, feeds).model, feeds) > 28


@pytest.mark.parametrize("kind", ["MatMul and bias", "Gemm and bias"])
@pytest.mark.parametrize(("form", "target"), [c for c in CHOICES if c[0] != "float"])
@pytest.mark.recent
def test_empty_and_silent_inputs(form, target, kind):
    lead = (4,) if "Gemm" in kind else (2, 4)
    model = product_model(kind, len(lead))
    got = session(as_form(model, form, batches(*lead, 37), target=target).model)
    for shape in (lead, (0, *lead[1:]), (*lead[:-1], 0)):
        feed = {"x": np.zeros((*shape, 37), np.float32)}
        want = session(model).run(["y"], feed)[0]
        np.testing.assert_allclose(got.run(["y"], feed)[0], want, atol=0.02, strict=True)


def gru_model(direction, linear, bias, lengths, initial, outputs, opset, branch=False, extra=""):
    ways = 1 + (direction == "bidirectional")
    given = ["b" * bias, "n" * lengths, "h" * initial]
    shapes = {"y": f"float[t,{ways},m,7]", "last": f"float[{ways},m,7]"}

    def gru(suffix):
        names = ", ".join(name + suffix if name in outputs else '""' for name in shapes)
        return f"""[layer] {names} = GRU<hidden_size=7, direction="{direction}",
            linear_before_reset={linear}{extra}>(x, w, r, {", ".join(v or '""' for v in given)})"""

    def typed(suffix):
        return ", ".join(f"{shapes[name]} {name}{suffix}" for name in outputs)

    body = gru("")
    if branch:
        other = "  ".join(f"{name}2 = Identity({name[0]}0)" for name in outputs)
        body = f"""{", ".join(outputs)} = If(go) <
            then_branch = a () => ({typed("1")}) {{ {gru("1")} }},
            else_branch = e () => ({typed("2")}) {{ {other} }}>"""
    return build(
        f"g (float[t,m,9] x, int32[m] n, float[{ways},m,7] h, bool go) => ({typed('')}) {{{body}}}",
        opset,
        w=normal(ways, 21, 9, std=0.3),
        r=normal(ways, 21, 7, std=0.3),
        b=normal(ways, 42, std=0.3),
        y0=normal(1, ways, 1, 7),
        l0=normal(ways, 1, 7),
    )


def gru_feeds(direction):
    ways = 1 + (direction == "bidirectional")
    return [
        {
            "x": normal(5, len(n), 9, seed=i),
            "n": np.int32(n),
            "h": normal(ways, len(n), 7, seed=i, std=0.5),
            "go": np.array(True),
        }
        for i, n in enumerate([[5, 5, 5], [5, 0, 2], [1, 3, 2], [0, 0], [4]])
    ]


def check_gru(model, direction, **options):
    feeds = gru_feeds(direction)
    result = as_form(model, "dynamic", feeds, state_links={}, **options)
    assert "GRU" not in op_types(result.model)
    sessions = session(model), session(result.model)
    for feed in feeds:
        for want, got in zip(*(s.run(None, feed) for s in sessions), strict=True):
            np.testing.assert_allclose(got, want, atol=0.05, strict=True)
    return result


DIRECTIONS = ["forward", "reverse", "bidirectional"]
OUTPUTS = [("y",), ("last",), ("y", "last")]


@pytest.mark.parametrize("outputs", OUTPUTS, ids="+".join)
@pytest.mark.parametrize("flags", list(product([0, 1], repeat=4)), ids=str)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_integer_gru(direction, flags, outputs):
    opset = 13 if sum(flags) % 2 else 21  # each opset meets every setting of any three flags
    check_gru(gru_model(direction, *flags, outputs, opset), direction)


@pytest.mark.parametrize("branch", [False, True])
@pytest.mark.parametrize("outputs", OUTPUTS, ids="+".join)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_integer_gru_when_tuned_and_inside_an_if(direction, outputs, branch):
    model = gru_model(direction, 1, 1, 1, 1, outputs, 17, branch)
    result = check_gru(model, direction, effort="balanced")
    assert kernels(result.model)["MatMulIntegerToFloat"] >= 2


@pytest.mark.parametrize(
    ("extra", "reason"),
    [(", clip=1.0", "clip"), (', activations=["Sigmoid", "Relu"]', "default activations")],
)
def test_a_gru_that_cannot_be_integer_says_why(extra, reason):
    model = gru_model("forward", 0, 1, 0, 0, ("y",), 17, extra=extra)
    with pytest.raises(ConfigError, match=f"{reason}.*Use: storage, float"):
        as_form(model, "dynamic", gru_feeds("forward"))


@pytest.mark.parametrize(
    ("body", "form", "options", "reason"),
    [
        ("MatMul(w, x)", "dynamic", {}, "left operand"),
        ("MatMul(x, x)", "storage", {}, "Use: dynamic, float"),
        ("Gemm<transA=1>(x, w)", "static", {}, "transA"),
        ("Gemm(x, w, x)", "dynamic_row", {}, "bias"),
        ("MatMul(x, w)", "blockwise", {"target": "portable"}, "onnxruntime alone"),
    ],
)
def test_a_refused_form_says_why(body, form, options, reason):
    model = build(f"g (float[8,8] x) => (float[8,8] y) {{ [layer] y = {body} }}", w=weights(8, 8))
    with pytest.raises(ConfigError, match=f"cannot be {form}.*{reason}"):
        as_form(model, form, batches(8, 8), **options)


@pytest.mark.parametrize(
    ("rows", "perm", "also", "left"),
    [
        (4, "1,0,2", "y", {"Reshape": 1}),
        (4, "0,2,1", "y", {"Unsqueeze": 1, "Transpose": 1, "Flatten": 1}),  # values move
        (4, "1,0,2", "u", {"Unsqueeze": 1, "Reshape": 1}),
        ("n", "1,0,2", "y", {"Unsqueeze": 1, "Transpose": 1, "Flatten": 1}),
    ],
)
def test_reshapes_merge_only_where_nothing_can_tell(rows, perm, also, left):
    model = build(
        f"""g (float[{rows},8] x) => (float[?,?] y, float[{"?,?" if also == "y" else "?,?,?"}] z) {{
            [layer] h = MatMul(x, w)  u = Unsqueeze(h, zero)  t = Transpose<perm=[{perm}]>(u)
            f = Flatten<axis=0>(t)  y = Neg(f)  z = Neg({also}) }}""",
        w=weights(8, 6),
        zero=[0],
    )
    result = as_form(model, "dynamic", batches(4, 8)).model
    moves = ("Reshape", "Unsqueeze", "Transpose", "Flatten")
    assert {op: n for op, n in op_types(result).items() if op in moves} == left
    assert sqnr(model, result, batches(4, 8)) > 30


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("head", ["t = Transpose(e)  [layer] y = MatMul(h, t)", "GEMM"])
@pytest.mark.parametrize("form", [*KERNELS, "storage", None])
def test_a_table_tied_to_a_product_is_stored_once(form, head, effort):
    head = head.replace("GEMM", "[layer] y = Gemm<transB=1>(h, e)")
    table = normal(1100, 64) * np.exp(normal(64))
    model = build(
        f"g (int64[n] ids) => (float[n,1100] y) {{ v = Gather(e, ids)  h = Tanh(v)  {head} }}",
        e=table,
    )
    feeds = [{"ids": np.random.default_rng(i).integers(1100, size=16)} for i in range(8)]
    overrides = {"layer": {"form": form}} if form else {}
    config = QuantizerConfig(overrides=overrides, effort=effort, timing=False, progress=False)
    result = quantize(model, config, feeds)
    assert result.model.ByteSize() < 1.3 * table.size
    assert sqnr(model, result.model, feeds) > 20
    picked = set(kernels(result.model))
    assert "Transpose" not in picked
    assert form not in KERNELS or picked & KERNELS[form]
    assert quantize(model, result.plan).model == result.model


def test_of_matrices_that_begin_alike_only_a_transposed_twin_is_shared():
    first, other = weights(64, 64), weights(64, 64)
    other[-1] *= 2
    model = build(
        """g (float[n,64] x) => (float[n,64] y) {
           a = MatMul(x, u)  b = MatMul(a, v)  c = MatMul(b, w)  y = MatMul(c, z) }""",
        u=first,
        v=other.T,
        w=first.T,
        z=weights(64, 64, seed=1),
    )
    config = QuantizerConfig(effort="fast", excluded_op_ids=[0, 1, 2], progress=False)
    result = quantize(model, config, batches(16, 64))
    assert [node.op_type for node in result.model.graph.node].count("Transpose") == 1
    assert sqnr(model, result.model, batches(16, 64)) > 30


def test_a_gru_on_a_small_embedding_projects_the_table_once():
    model = build(
        """g (int64[t,n] ids, int32[n] lengths) => (float[t,1,n,32] y) {
           x = Gather(e, ids)
           [layer] y = GRU<hidden_size=32, linear_before_reset=1>(x, w, r, "", lengths) }""",
        e=normal(30, 48),
        w=normal(1, 96, 48, std=0.15),
        r=normal(1, 96, 32, std=0.15),
    )
    ids = np.random.default_rng(0).integers(30, size=(6, 3))
    feeds = [{"ids": ids, "lengths": np.array([4, 1, 3], np.int32)}]
    config = QuantizerConfig(
        overrides={"layer": {"form": "dynamic"}}, effort="fast", progress=False
    )
    result = quantize(model, config, feeds)
    assert sqnr(model, result.model, feeds) > 30
    assert kernels(result.model)["MatMulIntegerToFloat"] == 1  # the one inside the loop


def test_a_loop_body_holds_its_own_constants():
    model = build(
        "g (float[t,n,48] x) => (float[t,1,n,32] y) { [layer] y = GRU<hidden_size=32>(x, w, r) }",
        w=normal(1, 96, 48, std=0.15),
        r=normal(1, 96, 32, std=0.15),
    )
    config = QuantizerConfig(
        overrides={"layer": {"form": "dynamic"}}, effort="fast", progress=False
    )
    graph = quantize(model, config, [normal(5, 2, 48)]).model.graph
    (body,) = (a.g for node in graph.node for a in node.attribute if a.name == "body")
    read = {name for node in body.node for name in node.input}
    assert read.isdisjoint(tensor.name for tensor in graph.initializer)
