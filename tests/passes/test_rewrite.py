"""Rewrite rules: loading, matching, the check against the original, and replay."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import batches, build, normal, op_types, sqnr

from quantizer import ConfigError, QuantizerConfig, QuantizerWarning
from quantizer.graph.op_ids import positions
from quantizer.passes.rewrite import load_rules, parse_rules, rewrites_of
from quantizer.passes.source import apply_steps, load_source, open_source, run_passes

FEEDS = [{"x": normal(2, 8, std=3)}]
NUMBERS = {"zero": 0.0, "one": 1.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6}
CLIPPED = "a = Add(x, three) c = Clip(a, zero, six)"
HARD_SWISH = f"{CLIPPED} m = Mul(x, c) y = Div(m, six)"
DOUBLE_NEG = "double_neg (x) => (y) { n = Neg(x) y = Neg(n) }\n"
DOUBLE_NEG += "replacement (x) => (y) { y = Identity(x) }"


def model_of(body, inputs="float[2,8] x", outputs="float[2,8] y", **constants):
    return build(f"g ({inputs}) => ({outputs}) {{ {body} }}", **NUMBERS | constants)


def rewrite(proto, text=None, feeds=FEEDS):
    """With `text`, by those rules alone."""
    config = QuantizerConfig()
    with tempfile.TemporaryDirectory() as folder:
        if text:
            config.rewrites = {rule.name: False for rule in load_rules([], {})}
            config.rewrite_files = [Path(folder, "mine")]
            config.rewrite_files[0].write_text(text)
        source = run_passes(load_source(proto), config, feeds)
    result = ir.to_proto(source.model)
    onnx.checker.check_model(result, full_check=True)
    assert result == ir.to_proto(apply_steps(open_source(proto), source.steps).model)
    return result, rewrites_of(source.steps)


def rule(pattern, replacement, inputs="x"):
    return f"mine ({inputs}) => (y) {{ {pattern} }} replacement (x) => (y) {{ {replacement} }}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (HARD_SWISH, "HardSigmoid Mul"),
        (
            "a = Add(three, x) c = Clip(a, zero, six) m = Mul(c, x) y = Mul(sixth, m)",
            "HardSigmoid Mul",
        ),
        (f"{CLIPPED} d = Div(c, six) y = Mul(d, x)", "HardSigmoid Mul"),
        (f"{CLIPPED} y = Mul(c, sixth)", "HardSigmoid"),
        ("t = Tanh(x) a = Mul(one, t) b = Mul(a, one) y = Div(b, one)", "Tanh"),
        ("a = Add(zero, x) b = Sub(a, zero) c = Cast<to=1>(b) y = Tanh(c)", "Tanh"),
        ("a = Relu(x) y = Relu(a)", "Relu"),
        ("y = Mul(x, one)", "Identity"),
    ],
)
def test_built_in_rules(body, expected):
    result, rewrites = rewrite(model_of(body))
    assert [node.op_type for node in result.graph.node] == expected.split()
    assert all(r.accepted for r in rewrites)
    assert sqnr(model_of(body), result, batches(2, 8)) > 110


@pytest.mark.parametrize(
    "proto",
    [
        model_of("y = Div(one, x)"),
        model_of("y = Mul(x, near)", near=1.001),
        model_of("y = Mul(x, deep)", outputs="float[1,2,8] y", deep=np.ones((1, 1, 1))),
        model_of(f"{CLIPPED} t = Tanh(x) m = Mul(t, c) y = Div(m, six)"),
        model_of(HARD_SWISH, outputs="float[2,8] y, float[2,8] c"),
        model_of(f"{CLIPPED} d = Div(c, six) y = Add(d, a)"),
        model_of("y = Cast<to=1>(x)", inputs="int32[2,8] x"),
    ],
)
def test_near_misses_leave_the_model_alone_without_running_it(proto):
    assert rewrite(proto, feeds=[{"unusable": 0}]) == (ir.to_proto(load_source(proto).model), ())


def test_one_element_constant_matches_a_scalar():
    result, _ = rewrite(model_of(HARD_SWISH, three=np.full((1, 1), 3.0)))
    assert "HardSigmoid" in op_types(result)


def test_new_nodes_keep_op_ids_and_only_the_output_keeps_its_name():
    original = load_source(model_of(f"{CLIPPED} m = Mul(x, c) h = Div(m, six) y = Tanh(h)"))
    before = ir.to_proto(original.model)
    model = run_passes(original, QuantizerConfig(), FEEDS).model
    assert [positions(node) for node in model.graph] == [(0, 1, 2, 3), (0, 1, 2, 3), (4,)]
    gate, *others = (node.outputs[0].name for node in model.graph)
    assert gate not in "acm"
    assert others == ["h", "y"]
    assert ir.to_proto(original.model) == before


def test_rewrites_in_subgraphs_but_not_across_their_border():
    body = f"""a2 = Relu(x) r = Relu(a2) z = If(flag) <
        then_branch = t () => (float[2,8] y) {{ {HARD_SWISH.replace("(x", "(r")} }},
        else_branch = e () => (float[2,8] w) {{ w = Relu(r) }}>"""
    proto = model_of(body, "float[2,8] x, bool flag", "float[2,8] z")
    result, _ = rewrite(proto, feeds=[FEEDS[0] | {"flag": np.array(True)}])
    assert op_types(result) == {"If": 1, "Relu": 2, "HardSigmoid": 1, "Mul": 1}


def test_overlapping_matches_are_skipped():
    proto = model_of("a = Neg(x) b = Neg(a) c = Neg(b) d = Neg(c) y = Neg(d)")
    result, (report,) = rewrite(proto, DOUBLE_NEG)
    assert (report.matches, op_types(result)) == (2, {"Neg": 1})


def test_a_rule_does_not_match_its_own_replacement():
    result, _ = rewrite(model_of("y = Abs(x)"), rule("y = Abs(x)", "a = Abs(x) y = Abs(a)"))
    assert op_types(result) == {"Abs": 2}


@pytest.mark.parametrize(
    ("wanted", "actual", "matches"),
    [("<axis=-1>", "", 1), ("", "<axis=-1>", 1), ("<axis=0>", "", 0), ("", "<axis=0>", 0)],
)
def test_attribute_conditions_count_defaults(wanted, actual, matches):
    text = rule(f"s = Softmax{wanted}(x) y = Log(s)", f"y = LogSoftmax{wanted}(x)")
    _, rewrites = rewrite(model_of(f"s = Softmax{actual}(x) y = Log(s)"), text)
    assert [r.accepted for r in rewrites] == [True] * matches


@pytest.mark.parametrize("actual", ["", "<alpha=0.3>"])
def test_attributes_are_mapped(actual):
    text = rule(
        "y = LeakyRelu<alpha: float = @a>(x)",
        "slope = Constant<value_float: float = @a>() y = PRelu(x, slope)",
    )
    result, _ = rewrite(model_of(f"y = LeakyRelu{actual}(x)"), text)
    assert op_types(result) == {"PRelu": 1}


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ("y = Relu(x)", "changes the output 'y'"),
        ("k = Constant<value_float=1.001>() a = Abs(x) y = Mul(a, k)", "changes the output"),
        ("y = Sqrt(x)", "changes the output"),
        ("y = ReduceMax(x)", "shape"),
        ("y = Gelu(x)", "does not exist at the model's opset"),
        ("y = Not(x)", "fails"),
        ("y = Add(x)", "fails"),
        ("y = Gemm(x)", "fails"),
        ("y = nowhere.Op(x)", "fails"),
    ],
)
def test_a_wrong_rule_is_rolled_back(replacement, reason, scale):
    feeds = [{"x": normal(2, 8, std=scale)}]
    with pytest.warns(QuantizerWarning, match=reason):
        result, (report,) = rewrite(model_of("y = Abs(x)"), rule("y = Abs(x)", replacement), feeds)
    assert (report.accepted, op_types(result)) == (False, {"Abs": 1})


def test_a_mask_in_the_output_hides_no_change():
    proto = model_of("a = Abs(x) y = Add(a, mask)", mask=[0.0] * 7 + [-1e9])
    with pytest.warns(QuantizerWarning, match="changes"):
        rewrite(proto, rule("y = Abs(x)", "y = Relu(x)"))


def test_rounding_in_a_float16_output_is_allowed():
    proto = model_of(f"{HARD_SWISH} z = Cast<to=10>(y)", "float[N,8] x", "float16[N,8] z")
    _, (report, *_) = rewrite(proto, feeds=[{"x": normal(4096, 8)}])
    assert report.accepted


def test_nothing_is_applied_without_data():
    result, (report,) = rewrite(model_of(HARD_SWISH), feeds=[])
    assert "no warm-up data" in report.reason
    assert "Clip" in op_types(result)


def test_replay_refuses_another_model():
    steps = run_passes(load_source(model_of(HARD_SWISH)), QuantizerConfig(), FEEDS).steps
    with pytest.raises(ConfigError, match="hard_swish"):
        apply_steps(open_source(model_of("y = Abs(x)")), steps)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_switches(tmp_path, encoding):
    file = tmp_path / "my.rules"
    file.write_text(f'# é }} "\n{DOUBLE_NEG}\n# end', encoding, newline="\r\n")
    rules = load_rules([file], {"hard_swish": False})
    assert rules[-1].text == DOUBLE_NEG
    assert "hard_swish" not in [r.name for r in rules]
    assert all(parse_rules(r.text, "again") == [r] for r in rules)
    with pytest.raises(ConfigError, match="Did you mean 'double_neg'"):
        load_rules([file], {"double_ng": True})


BAD_FILES = {
    "is missing": None,
    "has no rule": "# nothing",
    "at most 1 MiB": " " * (2**20 + 1),
    "not text": "\0",
    "nests brackets": "(" * 100,
    "text format": DOUBLE_NEG[:-1],
    "two functions": DOUBLE_NEG.splitlines()[0],
    "already used": DOUBLE_NEG.replace("double_neg", "hard_swish"),
    "pattern is empty": rule("", "y = Abs(x)"),
    "input 'x' is not the pattern's": rule("y = Abs(u)", "y = Abs(x)", "u"),
    "does not read its input 'u'": rule("y = Abs(x)", "y = Abs(x)", "x, u"),
    "reads 'u'": rule("y = Abs(x)", "y = Abs(u)"),
    "attribute 'a'": rule("y = Abs(x)", "y = Elu<alpha: float = @a>(x)"),
    "as many": "r (x) => (y) { y = Abs(x) } replacement (x) => (y, z) { y, z = Split(x) }",
    "Did you mean 'Relu'": rule("y = Rellu(x)", "y = Abs(x)"),
    "last op": rule("y = Abs(x) z = Abs(y)", "y = Abs(x)"),
    "malformed": rule("k = Constant<value=float[3]{1}>() y = Mul(x, k)", "y = Abs(x)"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, cause):
    file = tmp_path / "bad.rules"
    if BAD_FILES[cause] is not None:
        file.write_text(BAD_FILES[cause])
    with pytest.raises(ConfigError, match=f"bad.rules.*{cause}"):
        load_rules([file], {})
