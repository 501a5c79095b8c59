"""Removes Identity nodes, and Dropout nodes outside training.

onnx-ir's pass leaves Dropout, and merges declared shapes, which exporters often leave stale.
"""

import onnx_ir as ir

from ...graph.basics import all_nodes, constant_of, input_at, is_op, is_read
from ...graph.edits import remove_node, take_over


def remove_identities(model: ir.Model) -> None:
    for node in all_nodes(model):
        if not (is_op(node, "Identity") or _is_idle_dropout(node)):
            continue
        source, result = input_at(node, 0), node.outputs[0]
        if source is None:
            continue
        producer = source.producer()
        is_local = producer is not None and producer.graph is node.graph
        if not result.is_graph_output():
            result.replace_all_uses_with(source)
        elif is_local and not source.is_graph_output():
            take_over(source, result)
        else:
            continue  # each output needs a node of its own graph
        remove_node(node)


def _is_idle_dropout(node: ir.Node) -> bool:
    if not is_op(node, "Dropout") or any(map(is_read, node.outputs[1:])):
        return False
    if input_at(node, 2) is None:
        return True
    training = constant_of(node.inputs[2])
    return training is not None and not training.any()
