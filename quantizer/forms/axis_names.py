"""Keeps onnxruntime from taking two axes for equal because the inputs give them one name.

It reuses a tensor's memory for another of the same declared shape, and fails if that one is larger.
The INT8 graph has other tensors than the float graph, so it could fail where that one runs.
"""

import onnx_ir as ir

from ..graph.basics import MICROSOFT, all_nodes, name_of
from .builder import Builder


def separate_axis_names(b: Builder) -> None:
    """Read an input that repeats a name through an Identity whose axes have their own names.

    The runtime infers the shapes from there, and then removes the node.
    """
    graph, seen, has_repeats = b.model.graph, set[str](), False
    for value in graph.inputs:
        if value.shape is None or not isinstance(value.type, ir.TensorType):
            continue
        shape = value.shape.copy()
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, ir.SymbolicDim) and dim.value:
                shape[axis] = f"{name_of(value)}_{axis}" if dim.value in seen else dim
                seen.add(dim.value)
        if shape != value.shape:
            _read_as(b, value, shape)
            has_repeats = True
    # Their shapes were inferred from the repeated names, and the runtime can infer them again.
    fused = (node for node in all_nodes(b.model) if has_repeats and node.domain == MICROSOFT)
    for value in (value for node in fused for value in node.outputs):
        value.shape = value.shape if value.is_graph_output() else None


def _read_as(b: Builder, value: ir.Value, shape: ir.Shape) -> None:
    graph = b.model.graph
    if readers := list(value.uses()):
        b.scope = name_of(value)
        copy = b.op("Identity", value)
        copy.type, copy.shape = value.type, shape
        graph.insert_before(graph[0], b.take())
        for node, index in readers:
            node.replace_input_with(index, copy)
