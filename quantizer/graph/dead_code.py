"""Removes the nodes and initializers that no output depends on.

onnx-ir's pass also drops unused optional outputs, which would change what old plans replay to.
"""

import onnx_ir as ir

from .basics import is_read, subgraphs_of
from .edits import remove_node


def remove_dead_code(model: ir.Model) -> None:
    _remove_dead_nodes(model.graph)
    for name, value in list(model.graph.initializers.items()):
        if not is_read(value):
            del model.graph.initializers[name]


def _remove_dead_nodes(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(map(is_read, node.outputs)):
            for subgraph in subgraphs_of(node):
                _remove_dead_nodes(subgraph)
        else:
            remove_node(node)
