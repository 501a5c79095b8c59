"""Writes integer products in which each row of the input gets its scale at run time."""

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..ops.op import Family, Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .operands import Matrix, layer_matrix, row_scaled_product
from .smoothing import smoothed_input

_SYMMETRIC = QuantParams(1.0, 128)
_ZERO_POINTS = (128, 96, 160, 64, 192, 32, 16, 8)


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    x, w = smoothed_input(b, op, plan), layer_matrix(b, op, plan)
    return [row_product(b, x, w, len(op.data[0].shape or ()), plan.input or _SYMMETRIC)]


def row_product(
    b: Builder, x: ir.Value, w: Matrix, rank: int, params: QuantParams = _SYMMETRIC
) -> ir.Value:
    """Return x @ w + bias. `rank` is that of `x`, or 0 if it is not known."""

    def quantize_rows() -> Matrix:
        # The rows share a zero point, as the kernels demand, and each has the scale that fits it.
        low, high = (b.constant(1 / end, "row_end", np.float32) for end in params.range)
        scales = b.op(
            "Max",
            b.op("Mul", reduce_rows(b, "ReduceMin", x, b.last_axis(rank)), low),
            b.op("Mul", reduce_rows(b, "ReduceMax", x, b.last_axis(rank)), high),
            b.constant(1e-30, "least_step", np.float32),  # a row may be all zero
        )
        values = b.quantize(b.op("Div", x, scales), params, "row")
        return Matrix(values, scales, b.parameters(params, "row")[1])

    return row_scaled_product(b, b.once(("rows", x, params.zero_point), quantize_rows), w)


def reduce_rows(b: Builder, op_type: str, x: ir.Value, axis: int) -> ir.Value:
    if b.model.opset_imports[""] >= 18:  # the axes became an input
        return b.op(op_type, x, b.ints(axis))
    return b.op(op_type, x, axes=[axis])


def _row_scales(inputs: Inputs) -> tuple[int, Array]:
    """Return the zero point that suits the rows, and each row's scale with it."""
    low, high = inputs.rows.min(1), inputs.rows.max(1)
    scales = {zero: np.maximum(high / (255 - zero), -low / zero) for zero in _ZERO_POINTS}
    best = min(scales, key=lambda zero: np.sum(scales[zero] ** 2))
    return best, scales[best][:, None]


DYNAMIC_ROW = FormSpec(
    Form.DYNAMIC_ROW,
    "integer arithmetic, with a scale for each row found at run time",
    "#9a6fd6",
    lambda op: op.family is Family.PRODUCT,
    _write,
    Cost("integer_product", nodes=9, input_passes=3.5, output_passes=2),
    lambda inputs: _row_scales(inputs)[1],
    lambda inputs: QuantParams(1, _row_scales(inputs)[0], origin="observed"),
    writes_qdq=True,
    pair_safe=True,
)
