"""Describes matrix products as layers."""

import onnx_ir as ir

from ...graph.basics import is_constant
from ..kernel_limits import unusable_bias
from ..op import Family, LayerSpec, Op
from ..op_spec import OpSpec, Role


def _constant_operand(op: Op) -> dict[str, ir.Value]:
    connection = "A" if is_constant(op.data[0]) else "B"
    return {connection: op.view.value(connection)}


def _read_mat_mul(op: Op) -> str:
    if "A" in op.weights:
        return _take_left_operand(op)
    is_matrix = op.weight().ndim == 2
    return "" if is_matrix else "the integer kernels take only a 2-D weight"


def _read_gemm(op: Op) -> str:
    if "A" in op.weights:
        return _take_left_operand(op)
    op.axis = 0 if op.view.attribute("transB") else 1
    if op.view.attribute("transA") or op.view.attribute("alpha") != 1:
        return "the integer kernels take neither transA nor alpha"
    has_beta = op.bias is not None and op.view.attribute("beta") != 1
    return unusable_bias(op) or ("the integer kernels do not take beta" if has_beta else "")


def _take_left_operand(op: Op) -> str:
    op.data, op.axis = [op.view.value("B")], -2 % op.weight().ndim
    return "its weight is the left operand"


MAT_MUL = LayerSpec(
    OpSpec("MatMul", Role.LAYER, ("A",), ("B",), None, -1, "QLinearMatMul"),
    Family.PRODUCT,
    _read_mat_mul,
    _constant_operand,
)
GEMM = LayerSpec(
    OpSpec("Gemm", Role.LAYER, ("A",), ("B",), "C", 1, "QGemm"),
    Family.PRODUCT,
    _read_gemm,
    _constant_operand,
)
