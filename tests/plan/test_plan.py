"""A saved plan makes the same file again without data, or is refused."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from helpers import batches, build, normal, op_types, weights

from quantizer import ConfigError, OpSpec, Plan, QuantizerConfig, quantize
from quantizer.passes import prepare

DATA = batches(4, 2, 16, count=2)
LAYERS = "[a] m = MatMul(x, w) h = Add(m, b) n = Neg(h) p = Neg(n) [z] y = MatMul(p, v)"
BRANCHES = """h = MatMul(x, w) s = ReduceSum<keepdims=0>(x) c = Greater(s, zero) y = If(c) <
    then_branch = t () => (float[4,2,16] i) { i = MatMul(h, v) },
    else_branch = e () => (float[4,2,16] j) { j = MatMul(x, v) }>"""
RECURRENT = "s = LSTM<hidden_size=16>(x, lw, lr) y = Squeeze(s, one)"


def model_of(body=LAYERS, seed=0):
    constants = {"w": weights(16, 16, seed=seed), "v": weights(16, 16, seed=9), "b": normal(16)}
    constants |= {"lw": normal(1, 64, 16, std=0.2), "lr": normal(1, 64, 16, seed=1, std=0.2)}
    text = f"g (float[4,2,16] x) => (float[4,2,16] y) {{ {body} }}"
    return build(text, zero=0.0, one=[1], **constants)


def run(model, **options):
    return quantize(model, QuantizerConfig(effort="fast", progress=False, **options), DATA)


def assert_replays(model, result, file):
    result.plan.save(file)
    again = quantize(model, Plan.load(file))
    assert again.model.SerializeToString() == result.model.SerializeToString()
    assert again.scales == result.scales


@pytest.fixture
def file(tmp_path):
    run(model_of(), rules={"MatMul": {"A": "KL"}}).plan.save(tmp_path / "plan.json")
    return tmp_path / "plan.json"


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (LAYERS, {}),
        (LAYERS, {"excluded_op_ids": ["a"]}),
        (LAYERS, {"excluded_op_ids": [1]}),
        (LAYERS, {"overrides": {"a": {"form": "dynamic_row"}}, "target": "portable"}),
        (LAYERS, {"overrides": {"a": {"form": "storage"}, "z": {"form": "dynamic"}}}),
        (LAYERS.replace("Neg(h)", "Abs(h)"), {"custom_ops": [OpSpec("Abs", "rescaling")]}),
        (BRANCHES, {}),
        (RECURRENT, {}),
    ],
)
def test_same_bytes_without_data(body, options, tmp_path):
    model = model_of(body)
    assert_replays(model, run(model, **options), tmp_path / "plan.json")


def test_plan_carries_the_users_rewrite_rules(tmp_path):
    rules = tmp_path / "my.rules"
    rules.write_text(
        "twice (x) => (y) { n = Neg(x) y = Neg(n) } replacement (x) => (y) { y = Identity(x) }"
    )
    result = run(model_of(), rewrite_files=[rules])
    rules.unlink()
    assert "Neg" not in op_types(result.model)
    assert_replays(model_of(), result, tmp_path / "plan.json")


def test_file_describes_each_scale(file):
    assert {"scale", "zero_point", "signed", "origin"} <= set(
        json.loads(file.read_text())["scales"]["x"]
    )


def test_white_space_and_byte_order_mark_do_not_matter(file):
    expected = quantize(model_of(), Plan.load(file)).model
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert quantize(model_of(), Plan.load(file)).model == expected


@pytest.mark.parametrize("other", [model_of(seed=1), model_of(BRANCHES)], ids=["weights", "graph"])
def test_wrong_model(file, other):
    with pytest.raises(ConfigError, match="another model"):
        quantize(other, Plan.load(file))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.update(version=99), "Upgrade"),
        (lambda plan: plan.update(version="1"), "damaged"),
        (lambda plan: plan.update(version=0), "damaged"),
        (lambda plan: plan.pop("version"), "damaged"),
        (lambda plan: plan.pop("checksum"), "damaged"),
        (lambda plan: plan["scales"].pop("x"), "edited"),
        (lambda plan: plan["ops"][0].update(form="float"), "edited"),
        (lambda plan: plan["ops"][2].update(form="dynamic"), "edited"),
        (lambda plan: plan["ops"][0]["weights"]["B"].update(axis=7), "edited"),
    ],
)
def test_edited_or_newer_plan(file, edit, message):
    plan = json.loads(file.read_text())
    edit(plan)
    file.write_text(json.dumps(plan))
    with pytest.raises(ConfigError, match=message):
        quantize(model_of(), Plan.load(file))


def test_damaged_or_missing_file(file):
    for content in (b"", b"[]", b"{}", b"\xff\x00\x81", b"[" * 100_000, file.read_bytes()[:200]):
        file.write_bytes(content)
        with pytest.raises(ConfigError, match=file.name):
            Plan.load(file)
    for path in (file.parent, file.parent / "missing", None):
        with pytest.raises(ConfigError):
            Plan.load(path)


def test_plan_names_its_passes(file):
    steps = json.loads(file.read_text())["steps"]
    assert {"prepare", "import_scales"} <= {step["pass"] for step in steps}
    assert all(step["version"] >= 1 for step in steps)


def test_a_pass_that_this_release_lacks(file):
    plan = Plan.load(file)
    replace(plan, steps=(replace(plan.steps[1], version=99),)).save(file)
    with pytest.raises(ConfigError, match=r"version 99 of the pass 'prepare'.*Upgrade"):
        quantize(model_of(), Plan.load(file))


@pytest.mark.parametrize(
    ("change", "noticed"),
    [(np.transpose, True), (np.negative, True), (lambda w: np.nextafter(w, np.inf), False)],
)
def test_a_pass_that_gives_other_weights_is_noticed(file, monkeypatch, change, noticed):
    def changed(model):
        weight = model.graph.initializers["w"]
        weight.const_value = ir.Tensor(change(weight.const_value.numpy()).copy(), name="w")

    monkeypatch.setattr(prepare, "fold_affine", changed)
    with pytest.raises(ConfigError, match="'a' the weights") if noticed else nullcontext():
        assert quantize(model_of(), Plan.load(file)).plan.ops[0].weights
