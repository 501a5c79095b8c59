"""Tells where a tensor cannot hold more than one sample, so that one scale may span all of it."""

from collections.abc import Collection

import onnx_ir as ir

from .op import Family, Op

_JOINING = (Family.CONV, Family.RECURRENT)


def takes_one_sample(graph: ir.Graph, ops: Collection[Op]) -> bool:
    """Whether the model fixes its batch at 1. A recurrent op has its batch on the second axis."""
    shapes = [value.shape for value in graph.inputs]
    if any(shape is None or "batch" in str(shape).lower() for shape in shapes):
        return False
    leads = [s[0] for s in shapes if s is not None and (len(s) > 1 or not s.is_static())]
    recurrent = (op for op in ops if op.family is Family.RECURRENT)
    # Where nothing joins the positions of a free axis, they are samples too, as in [1, n, width].
    is_fixed = all(shape is not None and shape.is_static() for shape in shapes)
    joins = any(op.multiplies_activations or op.family in _JOINING for op in ops)
    return set(leads) == {1} and (is_fixed or joins) and all(map(reads_one_sample, recurrent))


def reads_one_sample(op: Op) -> bool:
    """By the op's own shapes: its batch is 1, or it multiplies a weight by a single row."""
    if op.multiplies_activations:
        return all(v.shape is not None and len(v.shape) > 2 and v.shape[0] == 1 for v in op.data)
    if op.family is Family.RECURRENT:
        values = (op.data[0], op.view.optional("initial_h"))
        return any(v is not None and v.shape is not None and v.shape[1:2] == (1,) for v in values)
    shape = op.data[0].shape
    return op.family is Family.PRODUCT and shape is not None and set(shape[:-1]) <= {1}
