"""An LSTM on onnxruntime's DynamicQuantizeLSTM, which quantizes its input and state at run time.

That kernel finds one scale for all of its input, so the samples of a batch go through it in turn.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from ..graph.basics import MICROSOFT, name_of
from ..ops.layers.recurrent import LSTM
from ..ops.op import Op
from ..ops.samples import reads_one_sample
from ..plan import BIAS, OpPlan
from .builder import Builder
from .dynamic import DYNAMIC
from .operands import layer_codes
from .per_sample import per_sample, scan_samples
from .smoothed_input import smoothed_input

_BATCH_AXES = {
    "X": 1,
    "sequence_lens": 0,
    "initial_h": 1,
    "initial_c": 1,
    "Y": 2,
    "Y_h": 1,
    "Y_c": 1,
}


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    matrices, grids = [], []
    for connection, params in plan.weights.items():
        source, weight = op.weights[connection], op.weight(connection)
        matrices.append(b.weight_codes(layer_codes(op, plan, connection).swapaxes(1, 2), source))
        steps = np.broadcast_to(params.scale, weight.shape[:2])
        zero_points = np.full(steps.shape, params.zero_point, params.dtype)
        grids.append(b.constant(steps, f"{name_of(source)}_scale"))
        grids.append(b.constant(zero_points, f"{name_of(source)}_zero_point"))
    bias = op.view.optional("B")
    if BIAS in plan.arrays:
        bias = b.constant(plan.arrays[BIAS], f"{op.name}_bias")
    # The kernel rejects `layout`, even 0, and needs the `hidden_size` that ONNX can do without.
    attributes = {name: value for name, value in op.node.attributes.items() if name != "layout"}
    states = ("sequence_lens", "initial_h", "initial_c")

    given = {"X": smoothed_input(b, op, plan)} | {
        c: v for c in states if (v := op.view.optional(c))
    }

    def kernel(*inputs: ir.Value) -> list[ir.Value]:
        own = dict(zip(given, inputs, strict=True))
        node = b.node(
            "DynamicQuantizeLSTM",
            *(own["X"], *matrices, bias, *map(own.get, states), op.view.optional("P"), *grids),
            outputs=len(op.node.outputs),
            domain=MICROSOFT,
            **{"hidden_size": op.weight("R").shape[2], **attributes},
        )
        return [new for old, new in zip(op.node.outputs, node.outputs, strict=True) if old.name]

    inputs = list(given.values())
    if plan.batch_dependent or reads_one_sample(op):
        return kernel(*inputs)
    if "sequence_lens" in given:
        given["sequence_lens"].dtype = ir.DataType.INT32  # inference may not have reached it
    axes = [_BATCH_AXES[name] for name in given]
    results = [_BATCH_AXES[name] for name in op.view.output_names if op.view.optional(name)]
    in_turn = partial(scan_samples, b, kernel, inputs, axes, results)
    return per_sample(b, kernel, inputs, b.size(given["X"], 1), in_turn)


DYNAMIC_LSTM = replace(
    DYNAMIC,
    takes=lambda op: op.layer is LSTM,
    write=_write,
    domain=MICROSOFT,
    keeps_samples_apart=lambda op: True,
)
