"""Integer matrix products from floats to floats.

The input's scale is found at run time, for the whole tensor or for each row, or it is fixed.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ..core.choices import Target
from ..core.graphs import MICROSOFT, Array, name_of
from ..ops.op import Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder, Operand
from .operands import layer_bias, layer_codes
from .smoothed_input import smoothed_input

_SYMMETRIC = QuantParams(1.0, 128)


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
    codes = np.moveaxis(layer_codes(op, plan, connection), op.axis, 1)
    hint = name_of(op.weights[connection])
    return make_matrix(b, codes, params.scale, params.zero_point, layer_bias(op, plan), hint)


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
    return [dynamic_product(b, smoothed_input(b, op, plan), _layer_matrix(b, op, plan))]


def own_grid_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    """A static product from floats to floats, which adds its bias inside the kernel."""
    x, w, grid = smoothed_input(b, op, plan), _layer_matrix(b, op, plan), plan.input
    assert grid is not None
    step, zero_point = b.grid(grid, name_of(x))
    codes = b.once(("own grid", x, step, zero_point), lambda: b.quantize(x, grid, name_of(x)))
    return [_integer_product(b, codes, step, zero_point, w)]


def dynamic_row_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    x, w, grid = smoothed_input(b, op, plan), _layer_matrix(b, op, plan), plan.input or _SYMMETRIC
    codes, steps = b.once(("rows", x, grid.zero_point), lambda: _quantize_rows(b, x, grid))
    zero_point = b.grid(grid, "row")[1]
    # The kernel would add a bias before it scales the rows.
    y = _integer_product(b, codes, steps, zero_point, replace(w, bias=None))
    return [_add_bias(b, y, w.bias)]


def _integer_product(
    b: Builder, codes: ir.Value, steps: ir.Value, zero_point: ir.Value, w: Matrix
) -> ir.Value:
    if b.target is Target.CPU:
        inputs = (codes, w.codes, steps, w.steps, zero_point, w.zero_point, w.bias)
        return b.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)
    sums = b.op("MatMulInteger", codes, w.codes, zero_point, w.zero_point)
    y = b.op("Mul", b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), w.steps), steps)
    return _add_bias(b, y, w.bias)


def _quantize_rows(b: Builder, x: ir.Value, grid: QuantParams) -> tuple[ir.Value, ir.Value]:
    """The rows share a zero point, as the kernels demand, and each has the step that fits it."""
    low, high = (b.constant(1 / end, "row_end", np.float32) for end in grid.range)
    steps = b.op(
        "Max",
        b.op("Mul", _reduce_rows(b, "ReduceMin", x), low),
        b.op("Mul", _reduce_rows(b, "ReduceMax", x), high),
        b.constant(1e-30, "least_step", np.float32),  # a row may be all zero
    )
    return b.quantize(b.op("Div", x, steps), grid, "row"), steps


def _reduce_rows(b: Builder, op_type: str, x: ir.Value) -> ir.Value:
    if b.model.opset_imports[""] >= 18:  # the axes became an input
        return b.op(op_type, x, b.ints(-1))
    return b.op(op_type, x, axes=[-1])
