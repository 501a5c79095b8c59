"""Writes an integer GRU in standard ops: one integer MatMul for all steps, then a Scan.

z, r = Sigmoid(x Wzr + h Rzr)
n    = Tanh(x Wn + r * (h Rn))      or, without linear_before_reset, (r * h) Rn
h    = n + z * (h - n)

In a batch, no row of x or of h takes its scale from another.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, constant_of, is_constant, is_op, name_of
from ..ops.layers import GRU
from ..ops.op import Op
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .dynamic import DYNAMIC, dynamic_product
from .dynamic_row import reduce_rows, row_product
from .form_spec import Cost
from .operands import (
    Matrix,
    integer_product,
    layer_bias,
    make_matrix,
    quantized_weight,
    row_scaled_product,
)
from .per_sample import has_one_scale
from .smoothing import smoothed_input

Product = Callable[[ir.Value, Matrix], ir.Value]

# Added to z at a padded step: then z is 1, and h passes through with no test inside the loop.
_HOLD = 1e4
_MOST_ROWS_A_COLUMN = 2  # so that the projected table takes at most twice the room of a float W
_STATE = QuantParams(1 / 127, 128)  # each step mixes the state with a tanh, so it stays within 1
_FEWEST_LEVELS = 16


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    table, x = _small_embedding(op.data[0]) or (None, smoothed_input(b, op, plan))
    lengths, real = op.view.optional("sequence_lens"), None
    if lengths is not None:  # like the float kernel, stop where the longest sequence ends
        lengths = b.op("Cast", lengths, to=ir.DataType.INT64)
        count = b.op("Max", b.op("ReduceMax", lengths), b.ints(1))
        x, real = b.op("Slice", x, b.ints(0), count), _real_steps(b, count, lengths)

    def project(w: Matrix) -> list[ir.Value]:
        """Return the input's share of the gates: that of z and r, and that of n."""
        size = op.weight("R").shape[2]
        rows = x if table is None else smoothed_input(b, replace(op, data=[table]), plan)
        y = _product(b, op, plan, 3, rows, w) if table is None else dynamic_product(b, rows, w)
        gates = _split(b, y, 2 * size, size)
        return gates if table is None else [b.op("Gather", part, x) for part in gates]

    scans = [_one_direction(b, op, plan, d, project, real) for d in range(len(op.weight()))]
    outputs = []
    if op.view.optional("Y") is not None:
        y = _stack(b, [scan.outputs[1] for scan in scans], 1)
        if real is not None:  # padded steps are zero
            missing = b.op("Sub", b.size(op.data[0], 0), count)
            pads = b.op("Mul", missing, b.ints(0, 0, 0, 0, 1, 0, 0, 0))
            y = b.op("Pad", b.op("Mul", y, b.op("Unsqueeze", real, b.ints(1))), pads)
        outputs.append(y)
    if op.view.optional("Y_h") is not None:
        y_h = _stack(b, [scan.outputs[0] for scan in scans], 0)
        # So is the state of an empty sequence.
        outputs.append(y_h if real is None else b.op("Mul", y_h, b.op("Gather", real, b.ints(0))))
    return outputs


def _product(b: Builder, op: Op, plan: OpPlan, rank: int, x: ir.Value, w: Matrix) -> ir.Value:
    return dynamic_product(b, x, w) if has_one_scale(op, plan) else row_product(b, x, w, rank)


def _small_embedding(x: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """Return the table and the indices, if `x` is looked up in a table of letters or the like.

    The product of such a table is made once, as the runtime loads the model.
    """
    lookup = x.producer()
    if lookup is None or not is_op(lookup, "Gather") or lookup.attributes.get_int("axis"):
        return None
    table, indices = lookup.inputs
    stored = table
    while stored is not None and (node := stored.producer()) and is_op(node, "Cast", "Mul"):
        stored = node.inputs[0] if all(map(is_constant, node.inputs[1:])) else None
    array = constant_of(stored)
    if table is None or indices is None or array is None or array.ndim != 2:
        return None
    return (table, indices) if len(array) <= _MOST_ROWS_A_COLUMN * array.shape[1] else None


def _split(b: Builder, value: ir.Value, *sizes: int) -> list[ir.Value]:
    return list(b.node("Split", value, b.ints(*sizes), outputs=2, axis=-1).outputs)


def _stack(b: Builder, values: list[ir.Value], axis: int) -> ir.Value:
    parts = b.along("Unsqueeze", values, [axis] * len(values))
    return parts[0] if len(parts) == 1 else b.op("Concat", *parts, axis=axis)


def _index(b: Builder, value: int) -> ir.Value:
    return b.constant(value, "index", np.int64)


def _real_steps(b: Builder, count: ir.Value, lengths: ir.Value) -> ir.Value:
    """Return a mask of [step, batch, 1], which is 1 within a sequence and 0 past its end."""
    steps = b.op("Range", _index(b, 0), b.op("Squeeze", count), _index(b, 1))
    steps = b.op("Unsqueeze", steps, b.ints(1, 2))
    return b.to_float(b.op("Less", steps, b.op("Unsqueeze", lengths, b.ints(1))))


def _one_direction(
    b: Builder,
    op: Op,
    plan: OpPlan,
    direction: int,
    project: Callable[[Matrix], list[ir.Value]],
    real: ir.Value | None,
) -> ir.Node:
    """Return a Scan that gives the last state and, if the GRU has that output, every state."""
    every_state = op.view.optional("Y") is not None
    size = op.weight("R").shape[2]
    linear = bool(op.view.attribute("linear_before_reset"))
    biases = layer_bias(op, plan)
    both = np.zeros(6 * size, np.float32) if biases is None else biases[direction]
    # Only the part of the bias that r multiplies has to stay inside the loop.
    inner = np.where(linear & (np.arange(3 * size) >= 2 * size), both[3 * size :], 0)
    outer = both[: 3 * size] + (both[3 * size :] - inner)

    def matrix(connection: str, gates: slice, bias: Array | None) -> Matrix:
        params, values = plan.weights[connection], quantized_weight(op, plan, connection)
        scale = np.broadcast_to(params.scale, values.shape[:2])[direction, gates]
        params, hint = replace(params, scale=scale), name_of(op.weights[connection])
        return make_matrix(b, values[direction, gates].T, params, bias, hint)

    def step(h: ir.Value, x_zr: ir.Value, x_n: ir.Value) -> list[ir.Value]:
        if linear:
            h_zr, h_n = _split(b, product(h, matrix("R", slice(None), inner)), 2 * size, size)
        else:
            h_zr = product(h, matrix("R", slice(2 * size), None))
        z, r = _split(b, b.op("Sigmoid", b.op("Add", h_zr, x_zr)), size, size)
        if linear:
            h_n = b.op("Mul", r, h_n)
        else:
            h_n = product(b.op("Mul", r, h), matrix("R", slice(2 * size, None), None))
        n = b.op("Tanh", b.op("Add", h_n, x_n))
        state = b.op("Add", n, b.op("Mul", z, b.op("Sub", h, n)))
        return [state, b.op("Identity", state)] if every_state else [state]

    x_zr, x_n = project(matrix("W", slice(None), outer))
    if real is not None:
        padded = b.op("Sub", b.constant(1, "one", np.float32), real)
        x_zr = b.op("Add", x_zr, b.op("Mul", padded, b.constant(_HOLD, "hold", np.float32)))
    first = _first_state(b, op, direction, size)
    product: Product = partial(_product, b, op, plan, 2)
    if not has_one_scale(op, plan) and _state_is_large(both):
        product = _state_product(b, op.view.optional("initial_h") and first)
    backwards = [int(direction == 1 or op.view.attribute("direction") == "reverse")]
    return b.node(
        "Scan",
        *(first, x_zr, x_n),
        outputs=1 + every_state,
        body=b.subgraph(step, inputs=3),
        num_scan_inputs=2,
        scan_input_directions=backwards * 2,
        scan_output_directions=backwards if every_state else None,
    )


def _first_state(b: Builder, op: Op, direction: int, size: int) -> ir.Value:
    initial = op.view.optional("initial_h")
    if initial is not None:
        return b.op("Gather", initial, _index(b, direction))
    return b.op("ConstantOfShape", b.op("Concat", b.size(op.data[0], 1), b.ints(size), axis=0))


def _state_is_large(biases: Array) -> bool:
    """Tell whether the biases keep the state large enough for `_STATE`, even on a quiet input."""
    gates = biases.reshape(6, -1)
    blank_state = np.tanh(gates[2] + gates[5] / 2)
    return bool(np.abs(blank_state).max() >= _FEWEST_LEVELS * _STATE.scale)


def _state_product(b: Builder, first: ir.Value | None) -> Product:
    """Return the product of the state, with scales that are found once for all steps.

    `first` is the initial state, or None if that is zero. No row passes 1, or its peak in `first`.
    """
    scale, zero = b.parameters(_STATE, "state")
    if first is None:
        quantize = partial(b.quantize, params=_STATE, hint="state")
        return lambda h, w: integer_product(b, Matrix(quantize(h), scale, zero), w)
    peaks = reduce_rows(b, "ReduceMax", b.op("Abs", first), 1)
    scales = b.op("Max", b.op("Mul", peaks, scale), scale)
    flat = b.op("Squeeze", scales, b.ints(1))
    zeros = b.op("Expand", zero, b.op("Shape", flat))

    def product(h: ir.Value, w: Matrix) -> ir.Value:
        values = b.op("QuantizeLinear", h, flat, zeros, axis=0, domain=b.qdq_domain)
        return row_scaled_product(b, Matrix(values, scales, zero), w)

    return product


INTEGER_GRU = replace(
    DYNAMIC,
    takes=lambda op: op.layer is GRU,
    write=_write,
    cost=Cost("integer_product", step_nodes=16),
    keeps_samples_apart=lambda op: True,
    needs_tuning="the integer GRU pays only when large, which takes tuning",
)
