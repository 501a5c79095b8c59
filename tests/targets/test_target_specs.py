"""A target with other integer types is one `TargetSpec`, and needs no other code."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from helpers import batches, build, normal, op_types, untimed, weights

from quantizer import ConfigError, Form, Plan, QuantParams, quantize
from quantizer.propagation import QuantSpec, is_pair_safe, to_rows
from quantizer.runtime.sessions import session_options
from quantizer.targets import TARGETS
from quantizer.targets.runtimes import LITERAL_QDQ

FEEDS = batches(4, 8, 8, 8)
TEXT = """g (float[4,8,8,8] x) => (float[4,16,8,8] y) {
    a = Conv <pads = [1,1,1,1]> (x, k, c)  r = Relu (a)  b = Conv (r, k1)  h = HardSigmoid (b)
    s = Add (h, r)  j = Concat <axis = 1> (s, r)  d = Conv (j, k2)  y = MatMul (d, w)
}"""
CONSTANTS = {
    **{"k": weights(8, 8, 3, 3), "k1": weights(8, 8, 1, 1), "k2": weights(16, 16, 1, 1)},
    **{"c": normal(8), "w": weights(8, 8)},
}
INT8 = QuantSpec(8, signed=True, symmetric=True)
UINT16 = QuantSpec(16, signed=False, symmetric=False)
PER_CHANNEL = replace(INT8, axis="channel")


@pytest.fixture
def register(monkeypatch):
    def register(activations, weights=PER_CHANNEL, **fields):
        target = replace(
            TARGETS["cpu"],
            runtime=LITERAL_QDQ,
            activations=activations,
            weights=weights,
            forms=frozenset({Form.STATIC, Form.FLOAT}),
            products_as_qdq=True,
            clips_integers=False,
            output_ranges={},
            pair_safe=False,
        )
        monkeypatch.setitem(TARGETS, "cpu", replace(target, **fields))

    return register


def literal_sqnr(model, quantized):
    sessions = [
        ort.InferenceSession(m.SerializeToString(), session_options(optimize=False))
        for m in (model, quantized)
    ]
    want, got = (np.array([s.run(None, feed) for feed in FEEDS]) for s in sessions)
    return 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2))


def operands(model, op_type, index):
    """The constants that the nodes of a type read at an input."""
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    names = [node.input[index] for node in model.graph.node if node.op_type == op_type]
    return [stored[name] for name in names if name in stored]


def all_static(model, **options):
    pins = {op_id: {"form": "static"} for op_id in (0, 2, 6, 7)}
    return untimed(model, FEEDS, **{"effort": "fast", "overrides": pins, **options})


@pytest.mark.parametrize(
    ("activations", "opset", "least_db"),
    [
        (INT8, 17, 28),
        (replace(INT8, symmetric=False), 17, 28),
        (UINT16, 17, 39),
        (QuantSpec(16, signed=True, symmetric=True), 21, 39),
    ],
    ids=["symmetric int8", "asymmetric int8", "uint16", "symmetric int16"],
)
def test_activations_take_the_targets_type(register, tmp_path, activations, opset, least_db):
    register(activations)
    model = build(TEXT, opset, **CONSTANTS)
    result = all_static(model)
    onnx.checker.check_model(result.model, full_check=True)
    zero_points = operands(result.model, "QuantizeLinear", 2)
    assert len(zero_points) >= 6
    assert {point.dtype.name for point in zero_points} == {activations.dtype}
    assert any(zero_points) != activations.symmetric
    domains = {node.domain for node in result.model.graph.node}
    assert ("com.microsoft" in domains) == (activations.bits == 16 and opset < 21)
    assert literal_sqnr(model, result.model) > least_db
    result.plan.save(tmp_path / "plan")
    assert quantize(model, Plan.load(tmp_path / "plan")).model == result.model


@pytest.mark.parametrize(("activations", "least_db"), [(INT8, 28), (UINT16, 39)])
def test_the_search_serves_such_a_target(register, activations, least_db):
    register(activations)
    model = build(TEXT, **CONSTANTS)
    result = all_static(model, effort="balanced", overrides={0: {"form": "static"}})
    zero_points = operands(result.model, "QuantizeLinear", 2)
    assert {point.dtype.name for point in zero_points} == {activations.dtype}
    assert literal_sqnr(model, result.model) > least_db


def test_weights_use_their_whole_range_without_pair_safety(register):
    register(INT8, int32_bias=False)
    model = all_static(build(TEXT, **CONSTANTS)).model
    stored = operands(model, "DequantizeLinear", 0)
    assert {array.dtype.name for array in stored} == {"int8"}
    filters = [to_rows(array, 0) for array in stored if array.ndim == 4]
    assert len(filters) == 3
    assert all((np.abs(rows).max(1) == 127).all() for rows in filters)
    assert not any(map(is_pair_safe, filters))
    assert not op_types(model)["Clip"]


def test_weights_take_the_targets_type_and_axis(register):
    register(UINT16, QuantSpec(16, signed=True, symmetric=True), int32_bias=False)
    model = build(TEXT, **CONSTANTS)
    quantized = all_static(model).model
    assert {array.dtype.name for array in operands(quantized, "DequantizeLinear", 0)} == {"int16"}
    assert {scale.size for scale in operands(quantized, "DequantizeLinear", 1)} == {1}
    assert literal_sqnr(model, quantized) > 65


def test_a_given_scale_must_fit_the_target(register):
    register(INT8)
    model = build(TEXT, **CONSTANTS)
    given = all_static(model, scales={"x": QuantParams(0.04, 128)}).scales["x"]
    assert given == QuantParams(0.04, 0, "int8")
    with pytest.raises(ConfigError, match="'x' needs dtype='int8', zero_point=0"):
        all_static(model, scales={"x": QuantParams(0.04, 100)})


def test_a_target_that_no_writer_serves_is_refused():
    with pytest.raises(ValueError, match="products_as_qdq"):
        replace(TARGETS["cpu"], activations=UINT16)
