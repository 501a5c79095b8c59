"""The portable target writes only standard ops, and OpenVINO computes the same from them."""

import sys

import numpy as np
import onnx
import pytest
from helpers import batches, build, normal, session, weights

from quantizer import QuantizerConfig, quantize

RECURRENT = "float[5,2,16] x) => (float[5,?,2,8] y"
GRU = 'GRU<hidden_size=8, direction="bidirectional", linear_before_reset=1>'
MODELS = {
    "MatMul": ("float[2,5,37] x) => (float[2,5,11] y", "h = MatMul(x, w)  y = Add(h, b)"),
    "Gemm": ("float[5,37] x) => (float[5,11] y", "y = Gemm(x, w, b)"),
    "Conv": ("float[1,4,8,8] x) => (float[1,11,6,6] y", "c = Conv(x, k, b)  y = Relu(c)"),
    "GRU": (RECURRENT, f"y = {GRU}(x, gw, gr, gb)"),
    "plain GRU": (RECURRENT, f"y = {GRU.replace('=1', '=0')}(x, gw, gr)"),
    "padded GRU": (RECURRENT, f"y = {GRU}(x, gw, gr, gb, lengths)"),
    "LSTM": (RECURRENT, "y = LSTM<hidden_size=8>(x, lw, lr)"),
    "Gather": ("float[9] x) => (float[9,64] y", "y = Gather(table, ids)"),
}
FORMS = {
    **dict.fromkeys(["MatMul", "Gemm"], ("static", "dynamic", "dynamic_row", "storage")),
    "Conv": ("static", "storage"),
    **dict.fromkeys(["GRU", "plain GRU", "padded GRU"], ("dynamic", "storage")),
    **dict.fromkeys(["LSTM", "Gather"], ("storage",)),
}
CASES = [(kind, form) for kind, forms in FORMS.items() for form in forms]


@pytest.fixture(scope="module")
def openvino():
    with pytest.MonkeyPatch.context() as patch:
        # OpenVINO reports its use from the moment of its import, unless this module is missing.
        patch.setitem(sys.modules, "openvino_telemetry", None)
        yield pytest.importorskip("openvino")


def portable(model, feeds, **options):
    config = QuantizerConfig(target="portable", timing=False, progress=False, **options)
    return quantize(model, config, feeds)


@pytest.fixture(scope="module", params=[*CASES, ("MatMul", "tuned")], ids=" ".join)
def case(request):
    kind, form = request.param
    if form == "tuned":  # a smoothed product on a grid of its own
        gain = np.where(np.arange(256) % 50, 1, 60).astype(np.float32)
        model = build(
            "g (float[64,256] x) => (float[64,256] y) { y = MatMul(x, w) }",
            w=weights(256, 256) / gain[:, None],
        )
        feeds = [{"x": feed["x"] * gain} for feed in batches(64, 256, count=32)]
        result = portable(model, feeds)
        assert "smoothing" in result.plan.ops[0].arrays
        return result.model, feeds[0]
    signature, body = MODELS[kind]
    ids = "a = Abs(x)  ids = Cast<to=7>(a)" * (kind == "Gather")
    shapes = {"gw": (2, 24, 16), "gr": (2, 24, 8), "gb": (2, 48), "lw": (1, 32, 16)}
    shapes |= {"lr": (1, 32, 8), "w": (37, 11), "b": (11,), "k": (11, 4, 3, 3), "table": (1024, 64)}
    model = build(
        f"g ({signature}) {{ {ids} [layer] {body} }}",
        lengths=np.int32([4, 2]),
        **{name: normal(*shape, std=0.3) for name, shape in shapes.items()},
    )
    feeds = batches(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    return portable(model, feeds, overrides={"layer": {"form": form}}).model, feeds[0]


def test_only_standard_ops(case):
    model, _ = case
    assert [entry.domain for entry in model.opset_import] == [""]
    onnx.checker.check_model(model, full_check=True)


def test_openvino_computes_the_same(openvino, case):
    model, feed = case
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    want = session(model).run(None, feed)[0]
    np.testing.assert_allclose(compiled(feed)[0], want, atol=0.01 * np.abs(want).max())


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.recent
def test_an_opset_that_cannot_be_lowered_gets_no_op_of_onnxruntime(effort):
    model = build(
        """g (float[n,16,8,8] x) => (float[n,16,6,64] y) {
            [conv] c = Conv(x, k)  r = Mod(c, seven)  [product] y = MatMul(r, w) }""",
        28,
        k=weights(16, 16, 3, 3),
        w=weights(6, 64),
        seven=7.0,
    )
    result = portable(model, batches(8, 16, 8, 8), effort=effort, min_sqnr_db=0)
    assert [(entry.domain, entry.version) for entry in result.model.opset_import] == [("", 28)]
    assert "opset 27" in result.plan.ops[0].reason
    assert result.plan.ops[0].form == "storage"
