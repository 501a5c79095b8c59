"""Each option changes the file, and a wrong one says what was meant."""

import numpy as np
import pytest
from helpers import batches, build, kernels, normal, session, sqnr, weights

from quantizer import ConfigError, Form, QuantizerConfig, ScaleAlgo, list_ops, quantize

FEEDS = [{"x": feed["x"] * np.abs(feed["x"])} for feed in batches(4, 8, 8, 8)]  # heavy tails
CONSTANTS = {
    **{f"w{i}": weights(8, 8, 1, 1, seed=i) for i in range(3)},
    **{"m": weights(8, 8), "c": normal(8), "same": [4, 8, -1, 8], "rows": [-1, 8]},
}


def chain(body):
    text = f"""g (float[4,8,8,8] x) => (float[4,8,h,w] y) {{
        [first] a = Conv (x, w0)
        {body}
        [last] y = Conv (t, w2)
    }}"""
    return build(text, **CONSTANTS)


MODEL = chain(
    "[middle] b = Conv (a, w1) [add] s = Add (a, b) [gate] g = Sigmoid (s) t = Mul (s, g)"
)


def fast(model=MODEL, feeds=FEEDS, **options):
    config = QuantizerConfig(effort="fast", progress=False, min_sqnr_db=0, **options)
    return quantize(model, config, feeds)


def file(**options):
    return fast(**options).model.SerializeToString()


def forms(result):
    return {op.name: op.form for op in result.plan.ops}


def test_each_option_gives_another_file():
    options = [
        {},
        *({"rules": {"Conv": {"X": algo}}} for algo in ("MAX", "PERCENTILE", "MSE")),
        {"rules": {"Conv": {"X": "PERCENTILE"}}, "percentile": 99},
        {"rules": {"Conv": {"Y": "PERCENTILE"}}},
        *({"rules": {"Conv": {"W": algo}}} for algo in ("MAX", "PERCENTILE", "NONE")),
        {"rules": {"Sigmoid": {"Y": "PERCENTILE"}}, "percentile": 90},
        {"default_scale_algo": "PERCENTILE"},
        {"enabled_op_types": {"Conv"}},
        {"excluded_op_ids": {"middle"}},
        {"excluded_op_ids": {"first"}},
    ]
    files = [file(**option) for option in options]
    assert [files.index(data) for data in files] == list(range(len(files)))


def test_an_op_is_found_by_name_position_or_glob():
    assert len({file(excluded_op_ids={op_id}) for op_id in ("middle", 1, "mid*")}) == 1


def test_warmup_data_is_cut_into_batches():
    whole = np.concatenate([feed["x"] for feed in FEEDS])
    assert file(feeds=None, warmup_data=whole, warmup_batch_size=4) == file()
    assert file(feeds=[feed["x"] for feed in FEEDS]) == file() != file(feeds=FEEDS[:1])


def test_rules_overlay_the_defaults():
    config = QuantizerConfig(effort="fast", default_scale_algo="mse")
    config.set_scale_algo("Conv", "X", "percentile")
    asked = [("Conv", "X"), ("Conv", "Y"), ("Conv", "W"), ("Gemm", "A"), ("Add", "A")]
    expected = ["PERCENTILE", "KL", "MAX_CH", "KL", "MSE"]
    assert [config.scale_algo(*pair) for pair in asked] == list(map(ScaleAlgo, expected))


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"exclude_op_ids": {0}}, "excluded_op_ids"),
        ({"rules": {"Convv": {"X": "KL"}}}, "'Conv'"),
        ({"rules": {"Conv": {"Input": "KL"}}}, "X, W, B, Y"),
        ({"rules": {"Conv": {"X": "percentil"}}}, "PERCENTILE"),
        ({"rules": {"Conv": {"X": "MAX_CH"}}}, "for weights"),
        ({"rules": {"Conv": {"W": "MAX_CH_RNN"}}}, "MAX_CH for Conv"),
        ({"enabled_op_types": {"Matmull"}}, "MatMul"),
        ({"excluded_op_ids": {"midle"}}, "middle"),
        ({"excluded_op_ids": {6}}, "0 to 5"),
        ({"warmup_batch_size": 0}, "warmup_batch_size"),
    ],
)
def test_an_error_says_what_was_meant(options, hint):
    with pytest.raises(ConfigError, match=hint):
        fast(**options)


@pytest.mark.parametrize(
    "rule", [("Conv", "X"), ("Conv", "Y"), ("Transpose", "data"), ("Transpose", "transposed")]
)
def test_a_users_rule_beats_the_defaults_of_its_group(rule):
    model = chain("t = Transpose <perm = [0,1,3,2]> (a)")
    scales = fast(model, rules={rule[0]: {rule[1]: "PERCENTILE"}}, percentile=90).scales
    assert scales["a"].scale == scales["t"].scale < 0.5 * fast(model).scales["a"].scale


def test_none_leaves_the_scale_to_propagation_or_the_op_float():
    result = fast(chain("t = Transpose <perm = [0,1,3,2]> (a)"), rules={"Conv": {"Y": "NONE"}})
    assert forms(result)["last"] is Form.FLOAT
    model = chain("s = Sigmoid (a) t = Transpose <perm = [0,1,3,2]> (s)")
    assert kernels(fast(model, default_scale_algo="NONE").model)["QLinearSigmoid"]


def test_op_types_that_are_not_enabled_run_in_float():
    running = kernels(fast(enabled_op_types={"Conv"}).model)
    assert {kernel for kernel in running if kernel.startswith("QLinear")} == {"QLinearConv"}


EXCLUDED = {
    "Conv": "[it] v = Conv (u, w1)",
    "ConvTranspose": "[it] v = ConvTranspose (u, w1)",
    "MatMul": "[it] v = MatMul (u, m)",
    "Gemm": "p = Reshape (u, rows) [it] q = Gemm (p, m, c) v = Reshape (q, same)",
    "Add": "[it] v = Add (u, u)",
    "Mul": "[it] v = Mul (u, u)",
    "Concat": "[it] v = Concat <axis = 2> (u, u)",
    "Sigmoid": "[it] v = Sigmoid (u)",
    "Softmax": "[it] v = Softmax (u)",
    "AveragePool": "[it] v = AveragePool <kernel_shape = [2,1]> (u)",
}
NEIGHBOURS = {
    "Identity": "Identity ({})",
    "Reshape": "Reshape ({}, same)",
    "MaxPool": "MaxPool <kernel_shape = [2,1]> ({})",
    "Relu": "Relu ({})",
    "Transpose": "Transpose <perm = [0,1,3,2]> ({})",
}


def constants_of(name, model):
    (node,) = (node for node in model.graph.node if node.name == name)
    stored = {tensor.name: tensor.raw_data for tensor in model.graph.initializer}
    return [stored.get(value) for value in node.input]


@pytest.mark.parametrize("only_layers", [False, True])
@pytest.mark.parametrize("neighbour", NEIGHBOURS.values(), ids=NEIGHBOURS)
@pytest.mark.parametrize("op_type", EXCLUDED)
def test_an_excluded_op_stays_float_in_the_session(op_type, neighbour, only_layers):
    model = chain(f"u = {neighbour.format('a')} {EXCLUDED[op_type]} t = {neighbour.format('v')}")
    enabled = {"Conv"} if only_layers else ()
    result = fast(model, batches(4, 8, 8, 8), excluded_op_ids={"it"}, enabled_op_types=enabled)
    running = kernels(result.model)
    assert running[op_type] + running[f"Fused{op_type}"] == 1, running
    assert running["QLinearConv"] == 2, running
    assert constants_of("it", result.model) == constants_of("it", model)


@pytest.mark.parametrize("neighbour", ["MaxPool", "Relu", "Reshape"])
def test_an_excluded_weightless_op_leaves_its_neighbours_int8(neighbour):
    model = chain(f"[it] t = {NEIGHBOURS[neighbour].format('a')}")
    result = fast(model, excluded_op_ids={"it"})
    running = kernels(result.model)
    assert forms(result)["it"] is Form.FLOAT
    assert (running["QLinearConv"], running["DequantizeLinear"]) == (2, 2), running
    assert sqnr(model, result.model, FEEDS) > 15


def test_excluding_everything_changes_no_output():
    got, want = (session(m).run(None, FEEDS[0]) for m in (fast(excluded_op_ids="*").model, MODEL))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_list_ops_shows_the_users_own_nodes():
    model = chain("[same] i = Identity (a) [curve] t = Tanh (i)")
    ops = [(op.id, op.name, op.op_type, op.quantizable) for op in list_ops(model)]
    assert ops[0] == (0, "first", "Conv", True)
    assert ops[2:] == [(2, "curve", "Tanh", False), (3, "last", "Conv", True)]
    assert forms(fast(model, excluded_op_ids={3}))["last"] is Form.FLOAT
