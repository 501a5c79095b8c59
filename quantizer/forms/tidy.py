"""The last edits, which make the file smaller and its subgraphs cheaper to call."""

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, add_constant, all_nodes, constant_of, name_of
from ..graph.dead_code import remove_dead_code
from ..graph.op_ids import untag_ops
from ..passes.prepare.float16 import NARROW_FLOATS, WIDENED_FROM
from .builder import Builder

_TINY = 16  # values in a constant that each subgraph may have a copy of
_SMALLEST_HALVED = 256  # values; below this the Cast takes more room than it saves


def tidy(b: Builder) -> None:
    remove_dead_code(b.model)
    untag_ops(b.model)
    for dtype in NARROW_FLOATS:
        _restore_half_precision(b, dtype)
    _sink_constants(b)
    _drop_inferred_shapes(b.model)


def _restore_half_precision(b: Builder, dtype: ir.DataType) -> None:
    """Ops on 16-bit floats are computed in float32. What stayed float is stored as it came."""
    graph = b.model.graph
    if not any(node.meta.get(WIDENED_FROM) == dtype for node in all_nodes(b.model)):
        return
    for name, value in list(graph.initializers.items()):
        half = _as_half(value, dtype)
        if half is not None:
            b.scope = name_of(value)
            stored = b.constant(half, f"{name}_{dtype.name.lower()}")
            value.replace_all_uses_with(b.op("Cast", stored, to=ir.DataType.FLOAT))
            del graph.initializers[name]
    graph.insert_before(graph[0], b.take())


def _as_half(value: ir.Value, dtype: ir.DataType) -> Array | None:
    array = constant_of(value)
    if array is None or array.dtype != np.float32 or array.size < _SMALLEST_HALVED:
        return None
    if value.is_graph_output():
        return None
    with np.errstate(all="ignore"):
        half = array.astype(dtype.numpy())
        if np.array_equal(half, array):
            return half
        # Folding leaves a weight between the values of its type. It may round, but not underflow.
        least = np.finfo(np.float16 if dtype == ir.DataType.FLOAT16 else np.float32).tiny
        rows = np.abs(array).reshape(len(array), -1).max(axis=1)
        fits = np.isfinite(half).all() and (rows[rows > 0] >= least).all()
    was_half = all(node.meta.get(WIDENED_FROM) == dtype for node in value.consumers())
    return half if was_half and fits else None


def _sink_constants(b: Builder) -> None:
    """A subgraph is handed its outer constants on every call, but not its own."""
    main = b.model.graph
    for name, value in list(main.initializers.items()):
        uses, array = list(value.uses()), constant_of(value)
        graphs = dict.fromkeys(use.node.graph for use in uses)
        if array is None or value.is_graph_output() or (len(graphs) > 1 and array.size > _TINY):
            continue
        copies = {
            g: add_constant(g, b.name(name), array)
            for g in graphs
            if g is not None and g is not main
        }
        for node, index in uses:
            node.replace_input_with(
                index, value if node.graph is None else copies.get(node.graph, value)
            )
        if main not in graphs:
            del main.initializers[name]


def _drop_inferred_shapes(model: ir.Model) -> None:
    """The runtime infers them again, and in a small model they outweigh the weights."""
    values = [value for node in all_nodes(model) if not node.domain for value in node.outputs]
    for value in (*values, *model.graph.initializers.values()):
        if not value.is_graph_output():
            value.type = value.shape = None
