"""The openvino target: what it writes, what the compiled model does, and that any CPU agrees."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from helpers import batches, build, normal, op_types, session, sqnr, untimed, weights

from quantizer import ConfigError, Plan, QuantParams, cli, compare, quantize
from quantizer.io.loading import load_model
from quantizer.runtime import on_openvino
from quantizer.runtime.on_openvino import Compiled

pytest.importorskip("openvino")

PICTURES, TOKENS = batches(1, 3, 32, 32), batches(1, 64, 256, count=16)
GAIN = np.where(np.arange(256) % 50, 1, 60).astype(np.float32)


def cnn():
    return build(
        """g (float[1,3,32,32] x) => (float[1,32,30,30] y) {
            [stem] a = Conv(x, k1)  s = Sigmoid(a)  h = Mul(a, s)
            [middle] b = Conv<pads=[1,1,1,1]>(h, k2, bias)  r = Relu(b)  t = Add(r, h)
            [last] y = Conv<pads=[1,1,1,1]>(t, k3) }""",
        k1=weights(32, 3, 3, 3),
        k2=weights(32, 32, 3, 3),
        k3=weights(32, 32, 3, 3, seed=1),
        bias=normal(32),
    )


def mlp():
    return build(
        """g (float[1,t,256] x) => (float[1,t,256] y) {
            n = LayerNormalization(x, gain)  [up] a = MatMul(n, w1)  b = Add(a, bias)  r = Relu(b)
            [down] y = MatMul(r, w2) }""",
        gain=GAIN,
        w1=weights(256, 512) / GAIN[:, None],
        w2=weights(512, 256),
        bias=normal(512),
    )


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize(
    ("model", "feeds"), [(cnn(), PICTURES), (mlp(), TOKENS)], ids=["cnn", "mlp"]
)
def test_the_compiled_model_runs_the_layers_on_integers(model, feeds, effort, tmp_path):
    result = untimed(model, feeds, target="openvino", effort=effort)
    assert [entry.domain for entry in result.model.opset_import] == [""]
    onnx.checker.check_model(result.model, full_check=True)
    assert "MatMulInteger" not in op_types(result.model)
    layers = result.report.to_dict()["integer_layers"]
    assert len(layers) >= (1 if effort == "fast" else 2)  # static alone is too coarse for GAIN
    assert all(layers.values())
    assert sqnr(model, result.model, feeds) > (20 if effort == "fast" else 25)
    result.plan.save(tmp_path / "plan")
    assert quantize(model, Plan.load(tmp_path / "plan")).model == result.model


def test_no_quantizer_splits_an_activation():
    graph = untimed(cnn(), PICTURES, target="openvino", effort="fast").model.graph
    makers = {name: node.op_type for node in graph.node for name in node.output}
    assert [makers[n.input[0]] for n in graph.node if n.op_type == "Sigmoid"] == ["Conv"]


def test_a_form_that_would_run_in_float_is_refused():
    with pytest.raises(ConfigError, match="OpenVINO would run it in float"):
        untimed(mlp(), TOKENS, target="openvino", overrides={"up": {"form": "dynamic"}})


def test_it_is_timed_there_and_writes_a_page(monkeypatch):
    def slowed(self, *arguments):
        time.sleep(0.002)  # far longer than the model takes
        return run(self, *arguments)

    run = Compiled.run
    monkeypatch.setattr(Compiled, "run", slowed)
    result = quantize(cnn(), None, PICTURES, target="openvino", progress=False)
    (call,) = result.report.to_dict()["calls"]
    assert call["float_ms"] >= 2
    assert "judged on OpenVINO" in result.report.html


def test_compare_runs_any_two_files_there(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn(), "a.onnx")
    result = untimed(cnn(), PICTURES, target="openvino", effort="fast")
    result.save("b.onnx")
    np.save("x.npy", normal(4, 3, 32, 32))
    flags = ["--data", "x.npy", "--target", "openvino", "--json", "--quiet"]
    assert cli.main(["compare", "a.onnx", "b.onnx", *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    kernels = {(each["op_type"], each["kind"]) for each in found["int8_model"]["kernels"]}
    assert ("Convolution", "integer") in kernels
    assert found["outputs"]["y"]["sqnr_db"] > 25
    assert "Both models ran on OpenVINO." in compare(cnn(), result, PICTURES, progress=False).notes


def test_without_openvino_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(ConfigError, match="pip install openvino"):
        untimed(cnn(), PICTURES, target="openvino")


RUNNER = """
import pathlib, sys, numpy as np, openvino
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.save(f"{path}.npy", model(np.load(path.with_suffix(".npy")))[0])
"""


def test_no_pairing_saturates_without_vnni(tmp_path):
    """Signs alternate in pairs as onnxruntime forms them, so only those sums are small."""
    errors = {}
    for channels in (3, 5):
        rows = 0.1 * np.resize([-1, 1, 1, -1], (16, 3, 3, channels)).astype(np.float32)
        rows = np.resize(rows[0], rows.shape) * np.abs(1 + normal(*rows.shape, std=0.02))
        text = f"g (float[1,{channels},16,16] x) => (float[1,16,14,14] y) {{ y = Conv(x, w) }}"
        model = build(text, w=rows.transpose(0, 3, 1, 2))
        feeds = [np.float32(f["x"] > -1) for f in batches(1, channels, 16, 16)]
        for target in ("cpu", "portable", "openvino"):
            for effort in ("fast", "balanced"):
                pinned = {"rules": {"Conv": {"X": "MAX"}}, "effort": effort}
                path = tmp_path / f"{target} {effort} {channels}.onnx"
                untimed(model, feeds, target=target, **pinned).save(path)
                np.save(path.with_suffix(".npy"), feeds[0])
                errors[path] = session(onnx.load(path)).run(None, {"x": feeds[0]})[0]
    env = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", RUNNER, tmp_path], env=env, check=True)
    wrong = {
        path.name.split()[0]
        for path, want in errors.items()
        if np.abs(np.load(f"{path}.npy") - want).max() > 0.02 * np.abs(want).max()
    }
    assert wrong <= {"cpu"}
    assert wrong or "x86" not in os.uname().machine


@pytest.mark.parametrize("target", ["cpu", "portable", "openvino"])
def test_no_weight_is_minus_128(target):
    w = np.float32(np.resize([-128, 127, 3, -5], (64, 64)).T / 256)
    model = build("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=w)
    scales = {"w": QuantParams(1 / 256, 0, "int8")}
    result = untimed(model, batches(8, 64), target=target, scales=scales, effort="fast")
    codes = [t for t in result.model.graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert min(onnx.numpy_helper.to_array(tensor).min() for tensor in codes) == -127


def test_a_model_too_large_to_serialize_runs_the_same(monkeypatch):
    model = load_model(untimed(cnn(), PICTURES, target="openvino", effort="fast").model)
    whole = on_openvino.Compiled(model, 1)
    monkeypatch.setattr(on_openvino, "MOST_PROTO_BYTES", 0)
    joined = on_openvino.Compiled(model, 1)
    np.testing.assert_array_equal(joined.run(None, PICTURES[0]), whole.run(None, PICTURES[0]))
    nodes = {node.name for node in model.graph if node.op_type == "Conv"}
    assert joined.integer_ops() & nodes == whole.integer_ops() & nodes != set()
