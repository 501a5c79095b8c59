"""What the forms share that multiply codes by a matrix, and give floats."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..graph.basics import MICROSOFT, Array, name_of
from ..ops.op import Op
from ..plan import OpPlan
from .builder import Builder, Operand
from .operands import layer_bias, layer_codes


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


def layer_matrix(b: Builder, op: Op, plan: OpPlan) -> Matrix:
    ((connection, params),) = plan.weights.items()
    codes = np.moveaxis(layer_codes(op, plan, connection), op.axis, 1)
    hint = name_of(op.weights[connection])
    return make_matrix(b, codes, params.scale, params.zero_point, layer_bias(op, plan), hint)


def add_bias(b: Builder, y: ir.Value, bias: Operand) -> ir.Value:
    return y if bias is None else b.op("Add", y, bias)


def integer_product(
    b: Builder, codes: ir.Value, steps: ir.Value, zero_point: ir.Value, w: Matrix
) -> ir.Value:
    if MICROSOFT in b.target.domains:
        inputs = (codes, w.codes, steps, w.steps, zero_point, w.zero_point, w.bias)
        return b.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)
    sums = b.op("MatMulInteger", codes, w.codes, zero_point, w.zero_point)
    y = b.op("Mul", b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), w.steps), steps)
    return add_bias(b, y, w.bias)
