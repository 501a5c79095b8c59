"""x * gate(x) is zero, or nearly so, far enough below zero. Such values need no room on a grid."""

import math

import onnx_ir as ir

from ..graph.basics import is_op

_SILU_FLOOR = -6.0  # where x * Sigmoid(x) is -0.015


def felt_range(value: ir.Value) -> tuple[float, float]:
    """Outside this range, the tensor's readers give what they give at its ends."""
    readers = list(value.consumers())
    gate = next((node for node in readers if is_op(node, "HardSigmoid", "Sigmoid")), None)
    others = [node for node in readers if node is not gate]
    if gate is None or value.is_graph_output():
        return -math.inf, math.inf
    if not all(is_op(node, "Mul") and gate.outputs[0] in node.inputs for node in others):
        return -math.inf, math.inf
    if gate.op_type == "Sigmoid":
        is_silu = others and list(gate.outputs[0].consumers()) == others
        return _SILU_FLOOR if is_silu and not gate.outputs[
            0
        ].is_graph_output() else -math.inf, math.inf
    alpha, beta = gate.attributes.get_float("alpha", 0.2), gate.attributes.get_float("beta", 0.5)
    if alpha <= 0:
        return -math.inf, math.inf
    # A tenth more, since the grid's ends are rounded.
    return min(-1.1 * beta / alpha, 0), math.inf if others else max(1.1 * (1 - beta) / alpha, 0)
