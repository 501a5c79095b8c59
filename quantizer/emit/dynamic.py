"""Dynamic INT8: the input's scale is found at run time, for the whole tensor or for each row."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..choices import Target
from ..graphs import Array, constant_of, name_of
from ..ops import Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import MICROSOFT, Builder, Operand


@dataclass(frozen=True)
class Matrix:
    """A weight as [inputs, outputs] codes with a step for each column, and a float bias."""

    codes: ir.Value
    steps: ir.Value
    zero_point: ir.Value
    bias: Operand


def make_matrix(
    b: Builder, codes: Array, steps: Array, zero_point: int, bias: Array | None, hint: str
) -> Matrix:
    return Matrix(
        b.constant(codes, f"{hint}_quantized"),
        b.constant(steps, f"{hint}_scale"),
        b.constant(np.full(np.shape(steps), zero_point, codes.dtype), f"{hint}_zero_point"),
        None if bias is None else b.constant(bias, f"{hint}_bias"),
    )


def _layer_matrix(b: Builder, op: Op, plan: OpPlan) -> Matrix:
    ((connection, params),) = plan.weights.items()
    codes = np.moveaxis(params.quantize(op.weight()), op.axis, 1)
    hint = name_of(op.weights[connection])
    return make_matrix(b, codes, params.scale, params.zero_point, constant_of(op.bias), hint)


def _add_bias(b: Builder, y: ir.Value, bias: Operand) -> ir.Value:
    return y if bias is None else b.op("Add", y, bias)


def dynamic_product(b: Builder, x: ir.Value, w: Matrix) -> ir.Value:
    """Standard ops, which onnxruntime fuses into DynamicQuantizeMatMul."""
    codes, step, zero_point = b.once(
        ("dynamic", x), lambda: b.node("DynamicQuantizeLinear", x, outputs=3).outputs
    )
    sums = b.op("MatMulInteger", codes, w.codes, zero_point, w.zero_point)
    y = b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), b.op("Mul", step, w.steps))
    return _add_bias(b, y, w.bias)


def dynamic_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    return [dynamic_product(b, op.data[0], _layer_matrix(b, op, plan))]


def dynamic_row_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    x, w = op.data[0], _layer_matrix(b, op, plan)
    codes, steps = b.once(("rows", x), lambda: _quantize_rows(b, x))
    zero_point = b.constant(_SIGNED.zero_point, "middle", np.uint8)
    if b.target is Target.CPU:
        inputs = (codes, w.codes, steps, w.steps, zero_point, w.zero_point)
        y = b.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)
    else:
        sums = b.op("MatMulInteger", codes, w.codes, zero_point, w.zero_point)
        y = b.op("Mul", b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), w.steps), steps)
    return [_add_bias(b, y, w.bias)]


_SIGNED = QuantParams(1.0, 128)


def _quantize_rows(b: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    peak = b.op(
        "Mul", _reduce_rows(b, "ReduceMax", b.op("Abs", x)), b.constant(1 / 127, "step", np.float32)
    )
    steps = b.op("Max", peak, b.constant(1e-30, "tiny", np.float32))  # a row may be all zero
    return b.quantize(b.op("Div", x, steps), _SIGNED, "unit"), steps


def _reduce_rows(b: Builder, op_type: str, x: ir.Value) -> ir.Value:
    if b.model.opset_imports[""] >= 18:  # the axes became an input
        return b.op(op_type, x, b.ints(-1))
    return b.op(op_type, x, axes=[-1])
