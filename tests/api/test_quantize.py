"""What `quantize` promises about its result."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from helpers import batches, build, kernels, normal, session, sqnr, weights

from quantizer import DataError, Form, QuantizerConfig, QuantizerWarning, quantize

FEEDS = batches(4, 8, 8, 8)


def residual_net(opset=17):
    model = build(
        """net (float[n,8,8,8] x) => (float[n,10] y, float[n,16,8,8] features) {
            [stem] a = Conv <pads = [1,1,1,1]> (x, w1)
            [norm] n = BatchNormalization (a, gain, shift, shift, gain)
            r = Relu (n)
            [branch] b = Conv <pads = [1,1,1,1]> (r, w2, shift)
            s = Add (r, b)
            features = Relu (s)
            p = GlobalAveragePool (features)
            f = Flatten (p)
            [fc] y = Gemm (f, w3, bias)
        }""",
        opset,
        **{"w1": weights(16, 8, 3, 3), "w2": weights(16, 16, 3, 3), "w3": weights(16, 10)},
        **{"gain": 1 + np.abs(normal(16)), "shift": normal(16, std=0.1), "bias": normal(10)},
    )
    model.doc_string, model.domain, model.model_version = "A net.", "org.example", 7
    model.graph.doc_string, model.graph.output[0].doc_string = "Its graph.", "Logits."
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model


def fast(model, feeds=FEEDS, **options):
    return quantize(model, QuantizerConfig(effort="fast", progress=False, **options), feeds)


@pytest.fixture(scope="module")
def result():
    return fast(residual_net())


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_the_result_is_a_valid_and_faithful_int8_model(opset):
    model = residual_net(opset)
    quantized = fast(model).model
    onnx.checker.check_model(quantized, full_check=True)
    running = kernels(quantized)
    assert (running["QLinearConv"], running["QGemm"], running["QuantizeLinear"]) == (2, 1, 1)
    assert sqnr(model, quantized, batches(4, 8, 8, 8, seed=50)) > 25


def test_the_interface_and_metadata_are_kept(result):
    model, quantized = residual_net(), result.model
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(quantized, field) == getattr(model, field)
    for field in ("name", "doc_string", "input", "output"):
        assert getattr(quantized.graph, field) == getattr(model.graph, field)
    assert not any(node.metadata_props for node in quantized.graph.node)


def test_nothing_of_the_callers_changes():
    model, feeds = residual_net(), batches(4, 8, 8, 8)
    config = QuantizerConfig(effort="fast", progress=False)
    quantize(model, config, feeds)
    assert model == residual_net()
    assert config == QuantizerConfig(effort="fast", progress=False)
    np.testing.assert_equal(feeds, FEEDS)


def test_every_kind_of_source_gives_the_same_bytes(result, tmp_path):
    model, path = residual_net(), tmp_path / "float.onnx"
    onnx.save(model, path)
    for source in (model, model.SerializeToString(), path, str(path)):
        assert fast(source, iter(FEEDS)).model == result.model


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_writes_the_same_bytes(result, tmp_path, hash_seed):
    script = "import sys, test_quantize as t; t.fast(t.residual_net()).save(sys.argv[1])"
    env = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "there.onnx"], env=env, check=True)
    result.save(tmp_path / "here.onnx")
    assert (tmp_path / "there.onnx").read_bytes() == (tmp_path / "here.onnx").read_bytes()


def test_the_saved_file_runs_like_the_session(result, tmp_path):
    result.save(tmp_path / "int8.onnx")
    assert list(tmp_path.iterdir()) == [tmp_path / "int8.onnx"]
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    own = result.session(["CPUExecutionProvider"], options)
    assert own.get_session_options().intra_op_num_threads == 1
    saved = session(onnx.load(tmp_path / "int8.onnx"))
    np.testing.assert_equal(own.run(None, FEEDS[0]), saved.run(None, FEEDS[0]))


def test_scales_go_by_the_users_names(result):
    assert {"x", "r", "features", "w1", "w2", "w3"} <= set(result.scales)
    x, r, w = (result.scales[name] for name in ("x", "r", "w2"))
    assert (np.shape(x.scale), x.dtype, x.signed, x.origin) == ((), "uint8", True, "observed")
    assert (r.zero_point, r.signed) == (0, False)
    assert (w.scale.shape, w.dtype, w.axis) == ((16,), "int8", 0)


def test_the_plan_gives_each_op_a_form_and_a_reason(result):
    assert all(op.form is Form.STATIC and op.reason for op in result.plan.ops)
    assert {op.name: op.ids for op in result.plan.ops}["stem"] == (0, 1)


def test_a_poor_result_warns_and_no_data_is_an_error():
    with pytest.warns(QuantizerWarning):
        fast(residual_net(), min_sqnr_db=90)
    with pytest.raises(DataError):
        fast(residual_net(), [])


@pytest.mark.parametrize("algo", ["MAX_CH", "MAX_CH_RNN", "MAX", "MSE"])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_weights_are_int8(op_type, gates, direction, algo):
    count, rows = 1 + (direction == "bidirectional"), 48 * gates
    model = build(
        f"""g (float[t,2,40] x) => (float[{count},2,48] h) {{
            "", h = {op_type} <hidden_size = 48, direction = "{direction}"> (x, w, r, b, , start)
        }}""",
        **{"w": normal(count, rows, 40, std=0.1), "r": normal(count, rows, 48, std=0.1)},
        **{"b": normal(count, 2 * rows, std=0.1), "start": normal(count, 2, 48)},
    )
    feeds = batches(6, 2, 40)
    quantized = fast(model, feeds, rules={op_type: {"W": algo, "R": algo}}).model
    onnx.checker.check_model(quantized, full_check=True)
    assert quantized.ByteSize() < 0.45 * model.ByteSize()
    assert sqnr(model, quantized, feeds) > 28
