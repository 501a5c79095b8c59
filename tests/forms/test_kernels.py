"""The kernels that onnxruntime really picks, for every row of the op table."""

from itertools import product

import numpy as np
import onnxruntime as ort
import pytest
from helpers import batches, build, kernels, normal, session, sqnr, weights

from quantizer import QuantizerConfig, quantize
from quantizer.ops.op import Family
from quantizer.ops.op_table import op_table, op_types_of

SHAPE = (2, 8, 6, 6)
CONSTANTS = {
    **{"w1": weights(8, 8, 1, 1, seed=1), "w2": weights(8, 8, 1, 1, seed=2)},
    **{"w": weights(8, 8, 1, 1), "bias": normal(8), "m": weights(6, 6), "c": normal(6)},
    **{"zero": [0], "one": [1], "two": [2], "five": [5], "picks": [3, 0, 1], "twice": [1, 1, 2, 1]},
    **{"rows": [-1, 6], "grow": [1.0, 1, 2, 2], "low": -1.0, "high": 1.5, "wide": [2, 2, 8, 6, 6]},
    **{"mask": normal(6, 6) > 0, "back": [2, 8, -1, 1], "channels": normal(8, 1, 1)},
}
# Each reads the INT8 tensors `a` and `b`, and writes `t`. The text before a space is the op type.
BODIES = {
    "Conv": "t = Conv (a, w, bias)",
    "ConvTranspose": "t = ConvTranspose (a, w, bias)",
    "MatMul": "t = MatMul (a, m)",
    "Gemm": "r = Reshape (a, rows) t = Gemm (r, m, c)",
    "Gemm transposed": "r = Reshape (a, rows) t = Gemm <transB = 1> (r, m)",
    "Gemm scaled": "r = Reshape (a, rows) t = Gemm <alpha = 2.0, beta = 0.5> (r, m, c)",
    "Gather": "t = Gather <axis = 2> (a, picks)",
    "DepthToSpace": "t = DepthToSpace <blocksize = 2> (a)",
    "Expand": "t = Expand (a, wide)",
    "Flatten": "t = Flatten (a)",
    "MaxPool": "t = MaxPool <kernel_shape = [2,2]> (a)",
    "ReduceMax": "t = ReduceMax <axes = [2]> (a)",
    "Reshape": "r = Reshape (a, rows) t = Transpose (r)",
    "Resize": 't = Resize <mode = "nearest"> (a, , grow)',
    "Slice": "t = Slice (a, one, five, two)",
    "Split": "l, r = Split <axis = 2> (a) t = Add (l, r)",
    "Squeeze": "r = Slice (a, zero, one, two) t = Squeeze (r, two)",
    "Tile": "t = Tile (a, twice)",
    "Transpose": "t = Transpose <perm = [0,1,3,2]> (a)",
    "Unsqueeze": "t = Unsqueeze (a, two)",
    "Identity": "t = Identity (a)",
    "Relu": "t = Relu (a)",
    "Relu beside another reader": "r = Relu (a) t = Add (a, r)",
    "Clip": "t = Clip (a, low, high)",
    "HardSigmoid": "t = HardSigmoid <alpha = 0.3, beta = 0.4> (a)",
    "HardSigmoid as a gate": "t = HardSwish (a)",
    "Add": "t = Add (a, b)",
    "Add constant": "r = Add (a, b) t = Add (r, channels)",
    "Mul": "t = Mul (a, b)",
    "Mul constant": "r = Add (a, b) t = Mul (channels, r)",
    "Concat": "t = Concat <axis = 2> (a, b)",
    "Where": "t = Where (mask, a, b)",
    "Where constant": "t = Where (mask, a, low)",
    "AveragePool": "t = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (a)",
    "GlobalAveragePool": "t = GlobalAveragePool (a)",
    "Sigmoid": "t = Sigmoid (a)",
    "LeakyRelu": "t = LeakyRelu <alpha = 0.2> (a)",
    "Softmax": "t = Softmax (a)",
    "Softmax inner axis": "t = Softmax <axis = 1> (a)",
}
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
SPECS = {spec.op_type: spec for spec in op_table().values()}


def fast(model, feeds):
    rules = {op_type: {"Y": "MAX"} for op_type in ("Conv", "MatMul", "Gemm")}
    return quantize(model, QuantizerConfig(effort="fast", progress=False, rules=rules), feeds)


def between_layers(body, opset=17):
    text = f"""g (float[2,8,6,6] x) => (float[2,8,n,1] y) {{
        a = Conv (x, w1)
        b = Conv (x, w2)
        {body}
        flat = Reshape (t, back)
        y = Conv (flat, w)
    }}"""
    return build(text, opset, **CONSTANTS)


def fusion_error(model, feed):
    plain = ort.SessionOptions()
    plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return np.abs(session(model).run(None, feed)[0] - session(model, plain).run(None, feed)[0])


def test_every_row_has_a_model():
    assert set(SPECS) == {case.split()[0] for case in BODIES} | set(GATES)


@pytest.mark.parametrize("case", BODIES)
def test_an_op_between_int8_layers_runs_on_its_kernel(case):
    spec, model, feeds = SPECS[case.split()[0]], between_layers(BODIES[case]), batches(*SHAPE)
    result = fast(model, feeds)
    running = kernels(result.model)
    if spec.kernel:
        assert running[spec.kernel], running
    if spec.kernel != spec.op_type:
        assert not running[spec.op_type], running
    ends = 2 if spec.op_type == "ConvTranspose" else 1  # it computes in float
    assert (running["QuantizeLinear"], running["DequantizeLinear"]) == (ends, ends), running
    assert not running["Conv"]
    assert fusion_error(result.model, feeds[0]).max() <= 2.01 * result.scales["y"].scale
    assert sqnr(model, result.model, feeds) > 22


@pytest.mark.parametrize(
    ("attributes", "is_integer"),
    [
        ("dilations = [1,1]", True),
        ("dilations = [2,2]", False),
        ("ceil_mode = 1", True),
        ("ceil_mode = 1, count_include_pad = 1", False),
    ],
)
def test_average_pool_is_integer_only_where_the_kernel_is_right(attributes, is_integer):
    body = f"t = AveragePool <kernel_shape = [3,3], strides = [2,2], {attributes}> (a)"
    model, feeds = between_layers(body, opset=19), batches(*SHAPE)
    quantized = fast(model, feeds).model
    assert kernels(quantized)["QLinearAveragePool"] == is_integer
    assert sqnr(model, quantized, feeds) > 25


@pytest.mark.parametrize("op_type", op_types_of(Family.RECURRENT))
def test_a_recurrent_op_runs_on_its_kernel(op_type):
    rows = 8 * GATES[op_type]
    model = build(
        f"g (float[5,1,8] x) => (float[5,1,1,8] y) {{ y = {op_type} <hidden_size = 8> (x, w, r) }}",
        w=normal(1, rows, 8, std=0.3),
        r=normal(1, rows, 8, seed=1, std=0.3),
    )
    assert kernels(fast(model, batches(5, 1, 8)).model) == {SPECS[op_type].kernel: 1}


LINEAR = [
    *product(
        ["p = MatMul (x, w) h = Add (p, b)", "h = MatMul (x, w)"], ["12,16", "2,6,16", "n,t,16"]
    ),
    ("h = Gemm (x, w, b)", "12,16"),
    ("h = Gemm (x, w)", "12,16"),
]
ENDINGS = {
    "graph output": "y = Identity (h)",
    "float reader": "y = Tanh (h)",
    "quantized reader": "r = Relu (h) y = MatMul (r, v)",
    "residual": "y = Add (h, x)",
    "residual, then a layer": "r = Add (h, x) y = MatMul (r, v)",
    "float and quantized readers": "r = MatMul (h, v) t = Tanh (h) y = Sub (r, t)",
    "reshaped residual": "s = Shape (x) r = Reshape (h, s) y = Add (r, x)",
    "scalar multiply": "y = Mul (h, k)",
    "scalar divide": "y = Div (h, k)",
    "scalar divide, then a layer": "r = Div (h, k) y = MatMul (r, v)",
    "idle expand": "s = Shape (x) r = Expand (h, s) y = Add (r, b)",
    "relu": "y = Relu (h)",
    "relu, then a float reader": "r = Relu (h) y = Tanh (r)",
    "clip, then a float reader": "r = Clip (h, , k) y = Tanh (r)",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("layer", "dims"), LINEAR)
def test_a_linear_layer_never_runs_in_float(layer, dims, ending):
    model = build(
        f"g (float[{dims}] x) => (float[{dims}] y) {{ {layer} {ENDINGS[ending]} }}",
        **{"w": weights(16, 16), "v": weights(16, 16, seed=1), "b": normal(16), "k": 3.0},
    )
    feeds = batches(12, 16) if dims == "12,16" else batches(2, 6, 16)
    result = fast(model, feeds)
    running = kernels(result.model)
    assert not {"MatMul", "Gemm", "FusedMatMul", "FusedGemm", "MatMulNBits"} & set(running), running
    assert sqnr(model, result.model, feeds) > 22
