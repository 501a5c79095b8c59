"""Writes a product as MatMulNBits, which finds a scale for each block of inputs at run time."""

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import MICROSOFT, Array, name_of
from ..ops.op import Family, Op
from ..plan import OFFSET, SHORT_BLOCK, SMOOTHING, OpPlan
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .operands import layer_bias, quantized_weight
from .smoothing import smoothed_input

_INT8_ARITHMETIC = 4  # as an accuracy_level


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    ((connection, params),) = plan.weights.items()
    hint, (x, bias) = name_of(op.weights[connection]), _centred_input(b, op, plan)
    rows = np.moveaxis(quantized_weight(op, plan, connection), op.axis, 0)
    outputs, inputs = rows.shape
    block = plan.block
    blocks = -(-inputs // block)
    padded = np.full((outputs, blocks * block), 128, np.uint8)
    padded[:, :inputs] = rows.view(np.uint8) + np.uint8((128 - params.zero_point) % 256)  # wraps
    shape = (outputs, blocks, block)
    if table := b.find_constant(padded):  # a lookup reads the same values
        values = b.op("Reshape", table, b.ints(*shape))
    else:
        values = b.weight(padded.reshape(shape), hint)
        # Unoptimized, the scales below are no constant, and the kernel would pack a constant
        # weight without them. Any optimization removes this node, and folds the scales.
        values = b.unfolded(values)
    # The file holds one scale for each channel; the runtime repeats it for each block as it loads.
    scales = b.constant(np.broadcast_to(params.scale, outputs)[:, None], f"{hint}_scale")
    y = b.op(
        "MatMulNBits",
        *(x, values, b.op("Tile", scales, b.ints(1, blocks))),
        *(() if bias is None else (None, None, b.constant(bias, f"{hint}_bias"))),
        domain=MICROSOFT,
        K=inputs,
        N=outputs,
        bits=8,
        block_size=block,
        accuracy_level=_INT8_ARITHMETIC,
    )
    return [y]


def _centred_input(b: Builder, op: Op, plan: OpPlan) -> tuple[ir.Value, Array | None]:
    """Return the input and the bias of x @ w + b, as (x - offset) @ w + (offset @ w + b)."""
    x, bias = smoothed_input(b, op, plan), layer_bias(op, plan)
    if (offset := plan.arrays.get(OFFSET)) is None:
        return x, bias
    own = b.constant(offset / plan.arrays.get(SMOOTHING, 1), f"{name_of(x)}_offset", np.float32)
    moved = np.einsum("oi,i->o", np.moveaxis(op.weight(), op.axis, 0), offset)
    centred = b.once(("centred", x, own), lambda: b.op("Sub", x, own))
    return centred, moved if bias is None else moved + bias


def _input_scales(inputs: Inputs) -> Array:
    width, block = inputs.rows.shape[1], inputs.block
    peaks = np.maximum.reduceat(np.abs(inputs.rows), np.arange(0, width, block), axis=1)
    return np.asarray(np.repeat(peaks, block, axis=1)[:, :width] / 127)


BLOCKWISE = FormSpec(
    Form.BLOCKWISE,
    "integer arithmetic, with a scale for each block found at run time",
    "#d6609a",
    lambda op: op.family is Family.PRODUCT,
    _write,
    Cost("blockwise_product", nodes=2, input_passes=2),
    _input_scales,
    domain=MICROSOFT,
    shares_table=lambda op: op.weight().shape[1 - op.axis] % SHORT_BLOCK == 0,
)
