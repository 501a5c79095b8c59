"""Integer products in which each row of the input gets its scale at run time."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..ops.op import Family, Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .products import Matrix, add_bias, integer_product, layer_matrix
from .smoothed_input import smoothed_input

_SYMMETRIC = QuantParams(1.0, 128)
_ZERO_POINTS = (128, 96, 160, 64, 192, 32, 16, 8)


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    x, w = smoothed_input(b, op, plan), layer_matrix(b, op, plan)
    return [row_product(b, x, w, len(op.data[0].shape or ()), plan.input or _SYMMETRIC)]


def row_product(
    b: Builder, x: ir.Value, w: Matrix, rank: int, grid: QuantParams = _SYMMETRIC
) -> ir.Value:
    """`rank` is that of `x`, or 0 if it is not known."""
    axis = b.last_axis(rank)
    codes, steps = b.once(("rows", x, grid.zero_point), lambda: _quantize_rows(b, x, axis, grid))
    zero_point = b.grid(grid, "row")[1]
    # The kernel would add a bias before it scales the rows.
    y = integer_product(b, codes, steps, zero_point, replace(w, bias=None))
    return add_bias(b, y, w.bias)


def _quantize_rows(
    b: Builder, x: ir.Value, axis: int, grid: QuantParams
) -> tuple[ir.Value, ir.Value]:
    """The rows share a zero point, as the kernels demand, and each has the step that fits it."""
    low, high = (b.constant(1 / end, "row_end", np.float32) for end in grid.range)
    steps = b.op(
        "Max",
        b.op("Mul", reduce_rows(b, "ReduceMin", x, axis), low),
        b.op("Mul", reduce_rows(b, "ReduceMax", x, axis), high),
        b.constant(1e-30, "least_step", np.float32),  # a row may be all zero
    )
    return b.quantize(b.op("Div", x, steps), grid, "row"), steps


def reduce_rows(b: Builder, op_type: str, x: ir.Value, axis: int) -> ir.Value:
    if b.model.opset_imports[""] >= 18:  # the axes became an input
        return b.op(op_type, x, b.ints(axis))
    return b.op(op_type, x, axes=[axis])


def _row_steps(low: Array, high: Array, zero_point: int) -> Array:
    return np.asarray(np.maximum(high / (255 - zero_point), -low / zero_point))


def _input_grid(inputs: Inputs) -> QuantParams:
    """The zero point that suits the rows."""
    low, high = inputs.rows.min(1), inputs.rows.max(1)
    best = min(_ZERO_POINTS, key=lambda zero_point: np.sum(_row_steps(low, high, zero_point) ** 2))
    return QuantParams(1, best, origin="observed")


def _input_steps(inputs: Inputs) -> Array:
    zero_point = _input_grid(inputs).zero_point
    return _row_steps(inputs.rows.min(1), inputs.rows.max(1), zero_point)[:, None]


DYNAMIC_ROW = FormSpec(
    Form.DYNAMIC_ROW,
    "integer arithmetic, with a scale for each row found at run time",
    "#9a6fd6",
    lambda op: op.family is Family.PRODUCT,
    _write,
    Cost("integer_product", nodes=9, input_passes=3.5, output_passes=2),
    _input_steps,
    _input_grid,
    writes_qdq=True,
    pair_safe=True,
)
