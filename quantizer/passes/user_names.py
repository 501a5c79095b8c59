"""Notes the names that the user's model gives its tensors, before any pass changes them."""

from dataclasses import dataclass, field

import onnx_ir as ir

from ..graph.basics import all_nodes, all_values, is_constant, name_of, subgraphs_of


@dataclass(frozen=True)
class UserNames:
    """UserNames holds all tensors' names, and each node's inputs that follow from constants."""

    tensors: frozenset[str] = frozenset()
    constants: dict[int, list[str]] = field(default_factory=dict)  # by the node's position


def read_names(model: ir.Model) -> UserNames:
    values, constants = all_values(model), {}
    fixed = set(filter(is_constant, values))
    for position, node in enumerate(all_nodes(model)):
        inputs = [value for value in node.inputs if value is not None]
        constants[position] = [name_of(value) for value in inputs if value in fixed]
        if fixed.issuperset(inputs) and not subgraphs_of(node):
            fixed.update(node.outputs)
    return UserNames(frozenset(map(name_of, values)), constants)
