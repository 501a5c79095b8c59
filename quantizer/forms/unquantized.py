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
from ..plan import OpPlan
from .builder import DEQUANTIZED, FENCE_FIRST, Builder
from .form_spec import FormSpec


def fenced(b: Builder, value: ir.Value) -> ir.Value:
    return (
        b.once(("fenced", value), lambda: b.fence(value)) if value.meta.get(DEQUANTIZED) else value
    )


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    """Fence off an op that the runtime could quantize. It stays, so it gets no new outputs."""
    if _runtime_may_quantize(b, op):
        for i, value in enumerate(op.node.inputs):
            op.node.replace_input_with(i, value and fenced(b, value))
        for value in op.outputs if op.spec and op.spec.role is Role.IMMUTABLE else ():
            value.meta[FENCE_FIRST] = True
    return []


def _runtime_may_quantize(b: Builder, op: Op) -> bool:
    if op.spec is None or op.spec is HARD_SIGMOID:
        return False
    weights = map(op.view.value, op.spec.weights)
    if any(is_dequantized(w) and not w.meta.get(DEQUANTIZED) for w in weights):  # it came so
        return False
    if op.role is not Role.RESCALING or any(name_of(value) in b.scales for value in op.outputs):
        return True
    return any(node.op_type in ("Relu", "Clip") for node in op.outputs[0].consumers())


FLOAT = FormSpec(Form.FLOAT, "not quantized", "#8b95a1", lambda op: True, _write)
