"""Scales that a model carries, or that the config gives, are kept and reach integer kernels."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from helpers import batches, build, kernels, normal, session, sqnr, weights
from onnxruntime import quantization

from quantizer import ConfigError, DataError, QuantizerConfig, QuantParams, quantize

DATA = batches(8, 16, count=3)
IMAGES = batches(1, 4, 8, 8, count=3)
W = weights(16, 16)
STEP = np.float32(np.abs(W).max() / 60)
FLOAT_KERNELS = {"MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Conv", "FusedConv"}
INPUT = "xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z)"
OUTPUT = "hq = QuantizeLinear(h, s, z) y = DequantizeLinear(hq, s, z)"
WEIGHT = "wq = QuantizeLinear(w, ws, wz) wd = DequantizeLinear(wq, ws, wz)"
STORED = "wd = DequantizeLinear(codes, ws, wz)"
CNN = build(
    """g (float[1,4,8,8] x) => (float[1,10] y) {
        c = Conv<pads=[1,1,1,1]>(x, k, kb) r = Relu(c) d = Conv(r, l) e = Add(d, r)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e) f = Flatten(p)
        m = MatMul(f, u) a = Add(m, ub) t = Relu(a) y = Gemm(t, v, vb) }""",
    **{"k": weights(8, 4, 3, 3), "l": weights(8, 8, 1, 1), "u": weights(128, 16)},
    **{"v": weights(16, 10), "kb": normal(8), "ub": normal(16), "vb": normal(10)},
)


def trained(body, **constants):
    defaults = {"s": 0.04, "z": np.uint8(120), "w": W, "ws": STEP, "wz": np.int8(0)}
    text = f"g (float[8,16] x) => (float[8,16] y) {{ {INPUT} {body} }}"
    return build(text, **defaults | constants)


def run(model, data=None, **options):
    return quantize(model, QuantizerConfig(effort="fast", progress=False, **options), data)


def assert_same_on_integers(model, result, data=DATA):
    """The reference is run op by op: fused, it could saturate."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = session(model, options), session(result.model)
    want, got = (np.array([s.run(None, feed)[0] for feed in data]) for s in sessions)
    assert np.linalg.norm(want - got) < 0.005 * np.linalg.norm(want)
    assert FLOAT_KERNELS.isdisjoint(kernels(result.model))


@pytest.mark.parametrize("data", [None, DATA], ids=["no data", "data"])
@pytest.mark.parametrize("z", [np.uint8(120), np.int8(-8)])
@pytest.mark.parametrize("layer", ["h = MatMul(xd, wd)", "t = Transpose(wd) h = MatMul(xd, t)"])
def test_fake_quantized_layer(layer, z, data):
    model = trained(f"{WEIGHT} {layer} {OUTPUT}", z=z)
    result = run(model, data)
    assert result.scales["xd"] == QuantParams(0.04, 120, origin="imported")
    assert result.plan.ops[2].weights["B"].scale == STEP
    assert_same_on_integers(model, result)


@pytest.mark.parametrize("layer", ["h = Gemm(xd, wd, b)", "m = MatMul(xd, wd) h = Add(m, b)"])
def test_int8_weights_with_int32_bias(layer):
    model = trained(
        f"{STORED} b = DequantizeLinear(bq, bs) {layer} {OUTPUT}",
        codes=np.rint(W / STEP).astype(np.int8),
        bq=normal(16, std=500).astype(np.int32),
        bs=STEP * np.float32(0.04),
    )
    assert_same_on_integers(model, run(model))


def test_weights_that_could_saturate_become_unsigned_on_the_same_grid():
    codes = (127 * np.sign(W)).astype(np.int8)
    model = trained(f"{STORED} h = MatMul(xd, wd) {OUTPUT}", codes=codes, ws=0.002)
    result = run(model)
    assert result.scales["wd"] == QuantParams(0.002, 128, "uint8", origin="imported")
    assert_same_on_integers(model, result)


@pytest.mark.parametrize("z", [np.uint8(120), np.int8(-8)])
def test_asymmetric_weights_are_left_alone_and_still_fuse(z):
    codes = np.rint(W / STEP + 100).astype(np.uint8)
    model = trained(f"{STORED} h = MatMul(xd, wd) {OUTPUT}", codes=codes, wz=np.uint8(100), z=z)
    result = run(model)
    assert codes.tobytes() in result.model.SerializeToString()
    assert_same_on_integers(model, result)


def test_two_grids_on_one_tensor():
    second = "q = QuantizeLinear(x, coarse, z) d = DequantizeLinear(q, coarse, z)"
    layers = "a = MatMul(xd, wd) b = MatMul(d, wd) y = Sub(a, b)"
    model = trained(f"{second} {WEIGHT} {layers}", coarse=0.5)
    assert_same_on_integers(model, run(model))


def test_kept_scale_propagates():
    model = trained(f"{WEIGHT} f = Flatten(xd) y = MatMul(f, wd)")
    result = run(model)
    assert result.scales["f"] == QuantParams(0.04, 120, origin="propagated")
    assert_same_on_integers(model, result)


@pytest.mark.parametrize("data", [None, IMAGES[:1]], ids=["no data", "data"])
@pytest.mark.parametrize("options", [{}, {"excluded_op_ids": [3]}], ids=["whole", "part"])
def test_own_output_again(data, options):
    first = run(CNN, IMAGES, **options).model
    assert_same_on_integers(first, run(first, data), IMAGES)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_file_from_onnxruntimes_quantizer(tmp_path, kind, per_channel):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter(IMAGES)

        def get_next(self):
            return next(self.feeds, None)

    source, file = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(CNN, source)
    quantization.quantize_static(
        source, file, Reader(), activation_type=kind, per_channel=per_channel
    )
    assert_same_on_integers(onnx.load(file), run(file), IMAGES)


def test_given_scales_beat_rules_and_propagate():
    given = {"p": QuantParams(0.07, -28, "int8"), "k": QuantParams([0.01] * 8, 0, "int8", 0)}
    rules = {"MatMul": {"A": "MSE"}, "Conv": {"W": "MAX"}}
    result = run(CNN, IMAGES, scales=given, rules=rules)
    assert result.scales["p"] == given["p"].with_sign(False)
    assert result.scales["k"].with_sign(True) == given["k"]
    assert result.scales["e"].range == result.scales["f"].range == given["p"].range
    assert FLOAT_KERNELS.isdisjoint(kernels(result.model))
    assert sqnr(CNN, result.model, IMAGES) > 25


@pytest.mark.parametrize("data", [None, IMAGES[:1]], ids=["no data", "data"])
def test_scales_of_a_result_give_the_same_model(data):
    first = run(CNN, IMAGES)
    assert run(CNN, data, scales=first.scales).model == first.model


def test_scales_of_a_result_keep_both_uses_of_a_tied_weight_on_integers():
    model = trained("h = MatMul(xd, w) y = Gemm<transB=1>(h, w)")
    first = run(model, DATA)
    assert run(model, scales=first.scales).model == first.model


def test_scale_for_a_tensor_of_integers():
    with pytest.raises(ConfigError, match="float tensor"):
        run(trained("y = MatMul(xd, w)"), DATA, scales={"xq": QuantParams(0.1)})


def test_too_few_scales_to_do_without_data():
    with pytest.raises(DataError, match="warm-up"):
        run(CNN, scales={"x": QuantParams(0.04, 128)})


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        ({"nothing": QuantParams(0.1)}, "no tensor 'nothing'"),
        ({"x": QuantParams([0.1] * 4, axis=1)}, "one scale"),
        ({"k": QuantParams(0.1, 3, "int8")}, "symmetric"),
        ({"k": QuantParams([0.1] * 3, 0, "int8", 0)}, "do not fit"),
        ({"k": QuantParams([0.1] * 8, 0, "int8")}, "axis"),
        ({"k": QuantParams([0.1] * 8, 0, "int8", 9)}, "do not fit"),
        ({"x": "0.1"}, "scales"),
    ],
)
def test_wrong_given_scales(scales, message):
    with pytest.raises(ConfigError, match=message):
        run(CNN, IMAGES, scales=scales)
