"""An LSTM on onnxruntime's DynamicQuantizeLSTM, which quantizes its input and state at run time."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.graphs import MICROSOFT, name_of
from ..ops.layers.recurrent import LSTM
from ..ops.op import Op
from ..plan import BIAS, OpPlan
from .builder import Builder
from .dynamic import DYNAMIC
from .operands import layer_codes
from .smoothed_input import smoothed_input


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    matrices, grids = [], []
    for connection, params in plan.weights.items():
        source, weight = op.weights[connection], op.weight(connection)
        matrices.append(b.weight_codes(layer_codes(op, plan, connection).swapaxes(1, 2), source))
        steps = np.broadcast_to(params.scale, weight.shape[:2])
        zero_points = np.full(steps.shape, params.zero_point, params.dtype)
        grids.append(b.constant(steps, f"{name_of(source)}_scale"))
        grids.append(b.constant(zero_points, f"{name_of(source)}_zero_point"))
    bias, *rest = map(op.view.optional, ("B", "sequence_lens", "initial_h", "initial_c", "P"))
    if BIAS in plan.arrays:
        bias = b.constant(plan.arrays[BIAS], f"{op.name}_bias")
    # The kernel rejects `layout`, even 0, and needs the `hidden_size` that ONNX can do without.
    attributes = {name: value for name, value in op.node.attributes.items() if name != "layout"}
    node = b.node(
        "DynamicQuantizeLSTM",
        *(smoothed_input(b, op, plan), *matrices, bias, *rest, *grids),
        outputs=len(op.node.outputs),
        domain=MICROSOFT,
        **{"hidden_size": op.weight("R").shape[2], **attributes},
    )
    return [new for old, new in zip(op.node.outputs, node.outputs, strict=True) if old.name]


DYNAMIC_LSTM = replace(DYNAMIC, takes=lambda op: op.layer is LSTM, write=_write, domain=MICROSOFT)
