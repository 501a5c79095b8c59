"""The last edits, which make the file smaller and change no result."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..graphs import all_nodes, constant_of, name_of
from ..op_ids import untag_ops
from .builder import Builder

_SMALLEST_HALVED = 256  # values; below this the Cast takes more room than it saves


def tidy(b: Builder) -> None:
    RemoveUnusedNodesPass()(b.model)
    untag_ops(b.model)
    _restore_half_precision(b)
    _drop_inferred_shapes(b.model)


def _restore_half_precision(b: Builder) -> None:
    """A float16 model is computed in float32. What stayed float is stored as it came."""
    graph = b.model.graph
    if not any(value.dtype is ir.DataType.FLOAT16 for value in (*graph.inputs, *graph.outputs)):
        return
    for name, value in list(graph.initializers.items()):
        array = constant_of(value)
        if array is None or array.dtype != np.float32 or array.size < _SMALLEST_HALVED:
            continue
        with np.errstate(over="ignore"):
            half = array.astype(np.float16)
        if np.array_equal(half, array) and not value.is_graph_output():
            b.scope = name_of(value)
            stored = b.constant(half, f"{name}_float16")
            value.replace_all_uses_with(b.op("Cast", stored, to=ir.DataType.FLOAT))
            del graph.initializers[name]
    graph.insert_before(graph[0], b.take())


def _drop_inferred_shapes(model: ir.Model) -> None:
    """The runtime infers them again, and in a small model they outweigh the weights."""
    values = [value for node in all_nodes(model) if not node.domain for value in node.outputs]
    for value in (*values, *model.graph.initializers.values()):
        if not value.is_graph_output():
            value.type = value.shape = None
