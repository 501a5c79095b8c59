"""INT8 weights with block-wise activations: MatMulNBits finds a scale for every 32 inputs."""

import numpy as np
import onnx_ir as ir

from ..core.graphs import MICROSOFT, name_of
from ..ops.op import Op
from ..plan import OpPlan
from .builder import Builder
from .operands import layer_bias, layer_codes

BLOCK = 32
_INT8_ARITHMETIC = 4  # as an accuracy_level


def blockwise_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    ((connection, params),) = plan.weights.items()
    hint, bias = name_of(op.weights[connection]), layer_bias(op, plan)
    rows = np.moveaxis(layer_codes(op, plan, connection), op.axis, 0).astype(np.int16)
    outputs, inputs = rows.shape
    blocks = -(-inputs // BLOCK)
    padded = np.pad(rows - params.zero_point, [(0, 0), (0, blocks * BLOCK - inputs)])
    codes = b.weight_codes(
        (padded + 128).astype(np.uint8).reshape(outputs, blocks, BLOCK), op.weights[connection]
    )
    # The file holds one step for each channel; the runtime repeats it for each block as it loads.
    steps = b.constant(np.broadcast_to(params.scale, outputs)[:, None], f"{hint}_scale")
    y = b.op(
        "MatMulNBits",
        *(op.data[0], codes, b.op("Tile", steps, b.ints(1, blocks))),
        *(() if bias is None else (None, None, b.constant(bias, f"{hint}_bias"))),
        domain=MICROSOFT,
        K=inputs,
        N=outputs,
        bits=8,
        block_size=BLOCK,
        accuracy_level=_INT8_ARITHMETIC,
    )
    return [y]
