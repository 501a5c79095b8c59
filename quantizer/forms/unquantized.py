"""Keeps a float op float in the running session.

onnxruntime quantizes an op by itself when it finds it between a DequantizeLinear and a
QuantizeLinear, weights included, and it moves both across ops such as Reshape to find more.
"""

import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import is_dequantized, name_of
from ..ops.op import Op
from ..ops.op_spec import Role
from ..ops.op_table import HARD_SIGMOID
from .builder import FENCE_FIRST, ON_GRID, Builder
from .form_spec import FormSpec


def fenced(b: Builder, value: ir.Value) -> ir.Value:
    return b.once(("fenced", value), lambda: b.fence(value)) if value.meta.get(ON_GRID) else value


def keep_float(b: Builder, op: Op) -> None:
    """Fence off an op that the runtime could otherwise pull onto the integers."""
    if op.spec is None or op.spec is HARD_SIGMOID:
        return
    if any(_came_quantized(op.view.value(c)) for c in op.spec.weights):
        return
    quantized_after = [value for value in op.outputs if name_of(value) in b.scales]
    if op.role is Role.RESCALING and not quantized_after and not _meets_clamp(op):
        return
    for i, value in enumerate(op.node.inputs):
        if value is not None:
            op.node.replace_input_with(i, fenced(b, value))
    if op.spec.role is Role.IMMUTABLE:
        for value in quantized_after:
            value.meta[FENCE_FIRST] = True


def _meets_clamp(op: Op) -> bool:
    return any(node.op_type in ("Relu", "Clip") for node in op.outputs[0].consumers())


def _came_quantized(weight: ir.Value) -> bool:
    return is_dequantized(weight) and not weight.meta.get(ON_GRID)


# The op stays in the graph, so its outputs need no heirs.
FLOAT = FormSpec(Form.FLOAT, "not quantized", "#8b95a1", lambda op: True, lambda b, op, plan: [])
