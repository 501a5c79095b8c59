"""Options for single ops, progress, dumps and custom ops."""

import onnx
import pytest
from helpers import batches, build, kernels, op_types, session, sqnr, weights

from quantizer import ConfigError, ModelError, OpSpec, QuantizerConfig, quantize

DATA = batches(8, 16, count=3)


def model_of(middle="Tanh(a)"):
    return build(
        f"""g (float[8,16] x) => (float[8,16] y) {{
            [fc1] a = MatMul(x, u) [middle] b = {middle}
            [fc2] c = MatMul(b, v) [head] y = MatMul(c, w) }}""",
        **{name: weights(16, 16, seed=i) for i, name in enumerate("uvw")},
    )


MODEL = model_of()


def run(model=MODEL, progress=False, **options):
    options = {"rules": {"MatMul": {"A": "KL"}}, **options}  # which keeps the products static
    return quantize(model, QuantizerConfig(effort="fast", progress=progress, **options), DATA)


def forms(result):
    return [op.form for op in result.plan.ops if op.op_type == "MatMul"]


@pytest.mark.parametrize(("op_id", "count"), [("fc1", 1), (0, 1), ("fc*", 2)])
@pytest.mark.parametrize("form", ["static", "dynamic", "dynamic_row", "storage", "float"])
def test_form_by_name_position_and_glob(form, op_id, count):
    result = run(overrides={op_id: {"form": form}})
    assert forms(result) == [form] * count + ["static"] * (3 - count)
    running = kernels(result.model)
    assert running["MatMul"] + running["FusedMatMul"] == count * (form in ("storage", "float"))
    assert sqnr(MODEL, result.model, DATA) > 25


@pytest.mark.parametrize("op_id", ["fc1", 0, "f?1"])
def test_algorithms_beat_rules_for_that_op_alone(op_id):
    shared = {"rules": {"MatMul": {"A": "MAX"}}, "percentile": 99}
    plain = run(**shared).scales
    scales = run(overrides={op_id: {"A": "PERCENTILE", "B": "MAX"}}, **shared).scales
    assert scales["x"].scale < plain["x"].scale
    assert (scales["u"].axis, scales["v"].axis) == (None, 1)
    assert scales["b"] == plain["b"]


def test_precedence():
    chosen = {"fc1": "dynamic", "*": "storage", "fc*": "float"}
    overrides = {op_id: {"form": form} for op_id, form in chosen.items()}
    assert forms(run(overrides=overrides)) == ["dynamic", "float", "storage"]
    assert forms(run(overrides=overrides, excluded_op_ids=[0]))[0] == "float"
    assert forms(run(overrides=overrides, enabled_op_types=["Conv"]))[0] == "dynamic"


def test_globs_in_exclusions():
    assert forms(run(excluded_op_ids=["fc[12]"])) == ["float", "float", "static"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"excluded_op_ids": ["haed"]}, "Did you mean 'head'"),
        ({"excluded_op_ids": ["conv*"]}, "no op is named"),
        ({"overrides": {4: {"form": "float"}}}, "0 to 3"),
        ({"overrides": {"middle": {"form": "dynamic"}}}, "cannot be dynamic"),
        ({"overrides": {"middle": {"X": "KL"}}}, "takes no algorithm"),
        ({"overrides": {"fc1": {"W": "MAX"}}}, "W"),
        ({"overrides": {"fc1": {"A": "MAX_CH"}}}, "MAX_CH"),
        ({"overrides": {"fc1": {"form": "statik"}}}, "static"),
        ({"custom_op_libraries": ["./no-such-library.so"]}, "no-such-library"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ConfigError, match=message):
        run(**options)


def test_progress_callback_and_silence(capfd):
    calls = []
    run(progress=lambda *call: calls.append(call))
    run(progress=False)
    assert [call[1:] for call in calls if call[0] == "calibrate"] == [(i, 3) for i in range(4)]
    assert capfd.readouterr() == ("", "")


def test_dump_dir_gets_a_model_that_runs_for_each_stage(tmp_path):
    result = run(dump_dir=tmp_path / "stages")
    stages = [onnx.load(file) for file in sorted((tmp_path / "stages").iterdir())]
    assert len(stages) == 3
    assert all(session(stage).run(None, DATA[0]) for stage in stages)
    assert stages[-1] == result.model == run().model


def test_own_row_makes_an_op_immutable():
    model = model_of("Trilu(a)")
    assert "a" not in run(model).scales
    result = run(model, custom_ops=[OpSpec("Trilu", "immutable")])
    assert result.scales["a"].range == result.scales["b"].range
    assert op_types(result.model)["Trilu"] == 1
    assert sqnr(model, result.model, DATA) > 25


def test_custom_op_without_its_library():
    model = model_of("my.Op(a)")
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(ModelError, match="custom_op_libraries"):
        run(model)
