"""Gives a layer's weight and bias as the plan has them, and multiplies quantized matrices."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.basics import MICROSOFT, Array, constant_of, name_of
from ..ops.op import Family, Op
from ..plan import BIAS, SMOOTHING, OpPlan, quantized_key
from ..propagation import QuantParams
from .builder import ROW_WISE, Builder, Operand


class Matrix(NamedTuple):
    """A matrix is a quantized operand of a product. A weight is [inputs, outputs], with a bias."""

    values: ir.Value
    scale: ir.Value
    zero_point: ir.Value
    bias: Operand = None


def layer_weight(op: Op, plan: OpPlan, connection: str | None = None) -> Array:
    """Return the float weight, multiplied by what SmoothQuant takes from the input."""
    weight = op.weight(connection)
    if SMOOTHING not in plan.arrays or connection == "R":
        return weight
    factors = np.expand_dims(plan.arrays[SMOOTHING], 0 if weight.ndim > 2 else op.axis)
    return np.asarray(weight * factors)


def quantized_weight(op: Op, plan: OpPlan, connection: str) -> Array:
    """Return the values that GPTQ chose, or else the weight rounded to the nearest."""
    if quantized_key(connection) in plan.arrays:
        return plan.arrays[quantized_key(connection)]
    return plan.weights[connection].quantize(layer_weight(op, plan, connection))


def layer_bias(op: Op, plan: OpPlan) -> Array | None:
    """Return the corrected bias, or else the layer's own."""
    own = op.view.optional("B") if op.family is Family.RECURRENT else op.bias
    return plan.arrays.get(BIAS, constant_of(own))


def make_matrix(
    b: Builder, values: Array, params: QuantParams, bias: Array | None, hint: str
) -> Matrix:
    operands = b.weight(values, hint), *b.parameters(params, hint)
    return Matrix(*operands, None if bias is None else b.constant(bias, f"{hint}_bias"))


def layer_matrix(b: Builder, op: Op, plan: OpPlan) -> Matrix:
    ((connection, params),) = plan.weights.items()
    values = np.moveaxis(quantized_weight(op, plan, connection), op.axis, 1)
    return make_matrix(b, values, params, layer_bias(op, plan), name_of(op.weights[connection]))


def add_bias(b: Builder, y: ir.Value, bias: Operand) -> ir.Value:
    if bias is None:
        return y
    total = b.op("Add", y, bias)
    total.meta[ROW_WISE] = y.meta.get(ROW_WISE)
    return total


def integer_sums(b: Builder, x: Matrix, w: Matrix) -> ir.Value:
    """Return the product of the quantized values, as floats that are not scaled yet."""
    return b.to_float(b.op("MatMulInteger", x.values, w.values, x.zero_point, w.zero_point))


def integer_product(b: Builder, x: Matrix, w: Matrix) -> ir.Value:
    """Return x @ w + bias in float, from one kernel if the target has it."""
    if MICROSOFT in b.target.domains:
        inputs = x.values, w.values, x.scale, w.scale, x.zero_point, b.if_any(w.zero_point), w.bias
        y = b.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)
        y.meta[ROW_WISE] = True
        return y
    return add_bias(b, b.op("Mul", b.op("Mul", integer_sums(b, x, w), w.scale), x.scale), w.bias)


def row_scaled_product(b: Builder, x: Matrix, w: Matrix) -> ir.Value:
    """Return the same for a scale on each row. The kernel would add the bias before that scale."""
    return add_bias(b, integer_product(b, x, w._replace(bias=None)), w.bias)
