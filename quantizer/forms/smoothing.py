"""Writes SmoothQuant's x @ w -> (x / s) @ (s * w), dividing inside the norm before it, if any."""

from collections.abc import Sequence

import onnx_ir as ir

from ..graph.basics import constant_of, is_op, name_of, sole_consumer
from ..ops.op import Op
from ..plan import SMOOTHING, OpPlan
from .builder import Builder

SMOOTHS = "smooths"  # marks the output of such a division
NORMS = ("LayerNormalization", "RMSNormalization")


def smoothed_input(b: Builder, op: Op, plan: OpPlan) -> ir.Value:
    x = op.data[0]
    if SMOOTHING not in plan.arrays:
        return x
    factors = b.constant(1 / plan.arrays[SMOOTHING], f"{name_of(x)}_smoothing")
    smoothed = b.once(("smoothed", x, factors), lambda: b.op("Mul", x, factors))
    smoothed.meta[SMOOTHS] = True
    return smoothed


def folds_into_norm(ops: Sequence[Op]) -> bool:
    """Tell whether the division for these layers, which read one tensor, will cost nothing."""
    x = ops[0].data[0]
    norm = x.producer()
    is_theirs = set(x.consumers()) == {op.node for op in ops} and not x.is_graph_output()
    return norm is not None and bool(_affine_inputs(norm)) and is_theirs


def _affine_inputs(node: ir.Node) -> list[int]:
    """Return where a norm has its gain and bias. A spelled-out one ends in a Mul by a vector."""
    if is_op(node, *NORMS):
        return [i for i, value in enumerate(node.inputs) if i and value]
    arrays = map(constant_of, node.inputs if is_op(node, "Mul") else ())
    return [i for i, a in enumerate(arrays) if a is not None and a.ndim == 1 < a.size][:1]


def fold_smoothing_into_norms(b: Builder) -> None:
    for norm in b.model.graph:
        places = _affine_inputs(norm)
        mul = sole_consumer(norm.outputs[0]) if places else None
        if mul is None or not mul.outputs[0].meta.get(SMOOTHS):
            continue
        factors = constant_of(mul.inputs[1])
        terms = [constant_of(norm.inputs[i]) for i in places]
        if factors is None or any(term is None or term.shape != factors.shape for term in terms):
            continue
        for i, term in zip(places, terms, strict=True):
            norm.replace_input_with(i, b.constant(factors * term, f"{name_of(norm)}_smoothed"))
        # The user's name would now promise other values.
        norm.outputs[0].name = b.name(f"{name_of(norm.outputs[0])}_smoothed")
        mul.outputs[0].replace_all_uses_with(norm.outputs[0])
