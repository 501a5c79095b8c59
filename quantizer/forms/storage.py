"""INT8 storage, float arithmetic:  op(x, w)  ->  op(x, Cast(int8 w) * scale).

onnxruntime folds Cast and Mul when it loads the model; a DequantizeLinear would run on every call.
"""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import name_of
from ..ops.layers.any_op import make_layer
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .form_spec import FormSpec
from .operands import layer_codes
from .unquantized import fenced

_LARGE_TABLE = 1 << 16  # values; a smaller one is not worth three more ops on every call


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    restored = {}
    for connection, params in plan.weights.items():
        source, weight = op.weights[connection], op.weight(connection)
        codes = b.weight_codes(layer_codes(op, plan, connection), source)
        steps = b.constant(params.steps(weight.ndim), f"{name_of(source)}_scale")
        if (
            op.family is Family.LOOKUP
            and op.view.attribute("axis") == 0
            and weight.size >= _LARGE_TABLE
        ):
            return [_unsmoothed(b, _look_up(b, op, codes, steps, params), op, plan)]
        restore = partial(_restore, b, codes, steps, params.zero_point)
        restored[source] = b.once(("stored", codes, steps), restore)
        restored[source] = _unsmoothed(b, restored[source], op, plan)
    inputs = [v and (restored.get(v) or fenced(b, v)) for v in op.node.inputs]
    outputs = [value for value in b.copy(op.node, *inputs).outputs if value.name]
    return [b.op("Add", outputs[0], op.bias)] if op.absorbed else outputs


def read_as_planned(ops: Mapping[str, Op], layers: Iterable[OpPlan]) -> None:
    """An op that is no layer by its type is one where the plan stores its constants."""
    for layer in layers:
        if layer.weights and not ops[layer.name].weights:
            make_layer(ops[layer.name])


def _restore(b: Builder, codes: ir.Value, steps: ir.Value, zero_point: int) -> ir.Value:
    numbers = b.op("Cast", codes, to=ir.DataType.FLOAT)
    if zero_point:
        numbers = b.op("Sub", numbers, b.constant(zero_point, "zero_point", np.float32))
    return b.op("Mul", numbers, steps)


def _unsmoothed(b: Builder, rows: ir.Value, op: Op, plan: OpPlan) -> ir.Value:
    """Smoothing gives the weights of loud inputs finer steps. It is undone as the model loads."""
    if SMOOTHING not in plan.arrays:
        return rows
    factors = 1 / plan.arrays[SMOOTHING]
    factors = factors[:, None] if op.family is Family.PRODUCT and op.axis else factors
    return b.op("Mul", rows, b.constant(factors, f"{b.scope}_smoothing"))


def _look_up(b: Builder, op: Op, codes: ir.Value, steps: ir.Value, params: QuantParams) -> ir.Value:
    """An embedding gathers the codes first, so that the table stays INT8 in memory too."""
    indices = op.view.value("indices")
    rows = b.copy(op.node, codes, indices).outputs[0]
    steps = b.op("Gather", steps, indices) if params.axis == 0 else steps
    return _restore(b, rows, steps, params.zero_point)


STORAGE = FormSpec(
    Form.STORAGE,
    "INT8 weights in the file, float arithmetic",
    "#d39a1c",
    lambda op: bool(op.weights),
    _write,
)
