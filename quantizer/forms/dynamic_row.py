"""Writes integer products in which each row of the input gets its scale at run time."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..graph.schemas import AXES_AS_INPUT
from ..ops.op import Family, Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .operands import Matrix, layer_matrix, row_scaled_product
from .smoothing import smoothed_input

_SYMMETRIC = QuantParams(1.0, 128)
_ZERO_POINTS = (128, 96, 160, 64, 192, 32, 16, 8)
_LEAST_SCALE = 1e-30  # a row may be all zero
_SLIGHTLY, _MOST_ROWS = 1.1, 0.9  # a floor serves if it makes this share of the scales no larger


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    x, w = smoothed_input(b, op, plan), layer_matrix(b, op, plan)
    return [row_product(b, x, w, len(op.data[0].shape or ()), plan.input or _SYMMETRIC)]


def row_product(
    b: Builder, x: ir.Value, w: Matrix, rank: int, params: QuantParams = _SYMMETRIC
) -> ir.Value:
    """Return x @ w + bias. `rank` is that of `x`, or 0 if it is not known.

    `params` hold the rows' zero point, and if they are "fixed" also the least scale of a row.
    """
    quantize = _above_floor if params.origin == "fixed" else _between_ends
    rows = b.once(("rows", x, params.range), lambda: quantize(b, x, b.last_axis(rank), params))
    return row_scaled_product(b, rows, w)


def _between_ends(b: Builder, x: ir.Value, axis: int, params: QuantParams) -> Matrix:
    """Give each row the scale that fits it. The rows share a zero point, as the kernels demand."""
    low, high = (b.constant(1 / end, "row_end", np.float32) for end in params.range)
    scales = b.op(
        "Max",
        b.op("Mul", reduce_rows(b, "ReduceMin", x, axis), low),
        b.op("Mul", reduce_rows(b, "ReduceMax", x, axis), high),
        b.constant(_LEAST_SCALE, "least_step", np.float32),
    )
    return _rounded(b, b.op("Div", x, scales), scales, params)


def _above_floor(b: Builder, x: ir.Value, axis: int, params: QuantParams) -> Matrix:
    """Do the same without a search for the lowest value, which the scale of `params` fits."""
    steps = replace(params, scale=1)
    high = b.constant(1 / steps.range[1], "row_end", np.float32)
    fitting = b.op("Mul", reduce_rows(b, "ReduceMax", x, axis), high)
    scales = b.op("Max", fitting, b.constant(params.scale, "least_step"))
    return _rounded(b, b.op("Mul", x, b.op("Reciprocal", scales)), scales, steps)


def _rounded(b: Builder, x: ir.Value, scales: ir.Value, steps: QuantParams) -> Matrix:
    return Matrix(b.quantize(x, steps, "row"), scales, b.parameters(steps, "row")[1])


def reduce_rows(b: Builder, op_type: str, x: ir.Value, axis: int) -> ir.Value:
    if b.model.opset_imports[""] >= AXES_AS_INPUT:
        return b.op(op_type, x, b.ints(axis))
    return b.op(op_type, x, axes=[axis])


def _row_scales(inputs: Inputs) -> tuple[int, Array]:
    """Return the zero point that suits the rows, and each row's scale with it."""
    low, high = inputs.rows.min(1), inputs.rows.max(1)
    scales = {zero: np.maximum(high / (255 - zero), -low / zero) for zero in _ZERO_POINTS}
    best = min(scales, key=lambda zero: np.sum(scales[zero] ** 2))
    return best, scales[best][:, None]


def _input_params(inputs: Inputs) -> QuantParams:
    """Fix the rows' low end at the input's floor, if they reach that anyway, as behind a GELU."""
    zero, scales = _row_scales(inputs)
    least = max(-inputs.floor / zero, _LEAST_SCALE)
    if np.mean(least <= _SLIGHTLY * scales) >= _MOST_ROWS:
        return QuantParams(least, zero, origin="fixed")
    return QuantParams(1, zero, origin="observed")


DYNAMIC_ROW = FormSpec(
    Form.DYNAMIC_ROW,
    "integer arithmetic, with a scale for each row found at run time",
    "#9a6fd6",
    lambda op: op.family is Family.PRODUCT,
    _write,
    Cost("integer_product", nodes=9, input_passes=3.5, output_passes=2),
    lambda inputs: _row_scales(inputs)[1],
    _input_params,
    writes_qdq=True,
    pair_safe=True,
)
