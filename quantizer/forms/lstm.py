"""Writes an LSTM as DynamicQuantizeLSTM, which quantizes its input and state at run time.

That kernel finds one scale for all of its input, so the samples of a batch go through it in turn.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..graph.basics import MICROSOFT, name_of
from ..ops.layers import LSTM
from ..ops.op import Op
from ..plan import BIAS, OpPlan
from .builder import Builder
from .dynamic import DYNAMIC
from .operands import make_matrix, quantized_weight
from .per_sample import has_one_scale, per_sample
from .smoothing import smoothed_input

_STATES = ("sequence_lens", "initial_h", "initial_c")
_BATCH_AXES = {"sequence_lens": 0, "Y": 2}  # the other connections have their batch on axis 1


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    matrices, scales = [], []
    for connection, params in plan.weights.items():
        values = quantized_weight(op, plan, connection)
        params = replace(params, scale=np.broadcast_to(params.scale, values.shape[:2]))
        w = make_matrix(b, values.swapaxes(1, 2), params, None, name_of(op.weights[connection]))
        matrices.append(w.values)
        scales += [w.scale, w.zero_point]
    bias = op.view.optional("B")
    if BIAS in plan.arrays:
        bias = b.constant(plan.arrays[BIAS], f"{op.name}_bias")
    # The kernel rejects `layout`, even 0, and needs the `hidden_size` that ONNX can do without.
    attributes = {name: value for name, value in op.node.attributes.items() if name != "layout"}
    given = {"X": smoothed_input(b, op, plan)}
    given |= {name: value for name in _STATES if (value := op.view.optional(name))}

    def kernel(*inputs: ir.Value) -> list[ir.Value]:
        own = dict(zip(given, inputs, strict=True))
        node = b.node(
            "DynamicQuantizeLSTM",
            *(own["X"], *matrices, bias, *map(own.get, _STATES), op.view.optional("P"), *scales),
            outputs=len(op.node.outputs),
            domain=MICROSOFT,
            **{"hidden_size": op.weight("R").shape[2], **attributes},
        )
        return [new for old, new in zip(op.node.outputs, node.outputs, strict=True) if old.name]

    inputs = list(given.values())
    if has_one_scale(op, plan):
        return kernel(*inputs)
    if "sequence_lens" in given:
        given["sequence_lens"].dtype = ir.DataType.INT32  # inference may not have reached it
    axes = [_BATCH_AXES.get(name, 1) for name in given]
    results = [_BATCH_AXES.get(name, 1) for name in op.view.output_names if op.view.optional(name)]
    return per_sample(b, kernel, inputs, b.size(given["X"], 1), axes, results)


DYNAMIC_LSTM = replace(
    DYNAMIC,
    takes=lambda op: op.layer is LSTM,
    write=_write,
    domain=MICROSOFT,
    keeps_samples_apart=lambda op: True,
)
