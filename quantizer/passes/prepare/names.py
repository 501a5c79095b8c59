"""Gives every node and value a name that no other has, in any graph."""

from collections.abc import Sequence

import onnx_ir as ir

from ...graph.basics import Namer, all_nodes, all_values, name_of, subgraphs_of


def make_names_unique(model: ir.Model) -> None:
    """Rename every holder of a name but the first. The main graph goes before its subgraphs."""
    namer = Namer.of(model)
    nodes = all_nodes(model)
    for node in nodes:
        node.name = node.name or namer(node.op_type)
    _rename_repeats(nodes, namer)
    # An output without a name is an optional one that was left out.
    fixed = _named_by_their_op(nodes)
    values = [value for value in dict.fromkeys(all_values(model)) if value.name]
    _rename_repeats([value for value in values if value not in fixed], namer)


def _named_by_their_op(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """Return the inputs and outputs of subgraphs that ops such as BeamSearch look up by name."""
    graphs = (graph for node in nodes if node.domain for graph in subgraphs_of(node))
    return {value for graph in graphs for value in (*graph.inputs, *graph.outputs)}


def _rename_repeats(items: Sequence[ir.Node | ir.Value], namer: Namer) -> None:
    seen = set()
    for item in items:
        if item.name in seen:
            item.name = namer(name_of(item))
        seen.add(item.name)
