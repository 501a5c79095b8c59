"""Writes INT8 storage with float arithmetic:  op(x, w)  ->  op(x, Cast(int8 w) * scale).

onnxruntime folds Cast and Mul when it loads the model; a DequantizeLinear would run on every call.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import name_of
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan
from .builder import Builder
from .form_spec import FormSpec
from .operands import quantized_weight
from .unquantized import fenced

_LARGE_TABLE = 1 << 16  # values; a smaller one is not worth three more ops on every call


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    restored = {}
    for connection, params in plan.weights.items():
        source = op.weights[connection]
        values = b.weight(quantized_weight(op, plan, connection), name_of(source))
        scale = b.constant(params.steps(op.weight(connection).ndim), f"{name_of(source)}_scale")
        if _is_large_table(op):  # gather first, so that the table stays INT8 in memory too
            indices = op.view.value("indices")
            rows = b.copy(op.node, values, indices).outputs[0]
            scale = b.op("Gather", scale, indices) if params.axis == 0 else scale
            return [_unsmoothed(b, _restore(b, rows, scale, params.zero_point), op, plan)]
        restore = partial(_restore, b, values, scale, params.zero_point)
        restored[source] = _unsmoothed(b, b.once(("stored", values, scale), restore), op, plan)
    inputs = [v and (restored.get(v) or fenced(b, v)) for v in op.node.inputs]
    outputs = [value for value in b.copy(op.node, *inputs).outputs if value.name]
    return [b.op("Add", outputs[0], op.bias)] if op.absorbed else outputs


def _is_large_table(op: Op) -> bool:
    takes_rows = op.family is Family.LOOKUP and op.view.attribute("axis") == 0
    return takes_rows and op.weight().size >= _LARGE_TABLE


def _restore(b: Builder, values: ir.Value, scale: ir.Value, zero_point: int) -> ir.Value:
    numbers = b.to_float(values)
    if zero_point:
        numbers = b.op("Sub", numbers, b.constant(zero_point, "zero_point", np.float32))
    return b.op("Mul", numbers, scale)


def _unsmoothed(b: Builder, rows: ir.Value, op: Op, plan: OpPlan) -> ir.Value:
    """Undo SmoothQuant as the model loads. It rounded the weights of loud inputs more finely."""
    if SMOOTHING not in plan.arrays:
        return rows
    factors = 1 / plan.arrays[SMOOTHING]
    factors = factors[:, None] if op.family is Family.PRODUCT and op.axis else factors
    return b.op("Mul", rows, b.constant(factors, f"{b.scope}_smoothing"))


STORAGE = FormSpec(
    Form.STORAGE,
    "INT8 weights in the file, float arithmetic",
    "#d39a1c",
    lambda op: bool(op.weights),
    _write,
)
