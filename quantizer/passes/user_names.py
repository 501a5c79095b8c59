"""The names that the user's model gives its tensors, noted before any pass changes them."""

from dataclasses import dataclass, field

import onnx_ir as ir

from ..graph.basics import all_nodes, all_values, is_constant, name_of, subgraphs_of


@dataclass(frozen=True)
class UserNames:
    """`constants` holds, by a node's position, its inputs that depend on constants alone."""

    tensors: frozenset[str] = frozenset()
    constants: dict[int, list[str]] = field(default_factory=dict)


def read_names(model: ir.Model) -> UserNames:
    fixed = {value for value in all_values(model) if is_constant(value)}
    constants = {}
    for position, node in enumerate(all_nodes(model)):
        inputs = [value for value in node.inputs if value is not None]
        constants[position] = [name_of(value) for value in inputs if value in fixed]
        if fixed.issuperset(inputs) and not subgraphs_of(node):
            fixed.update(node.outputs)
    return UserNames(frozenset(map(name_of, all_values(model))), constants)
