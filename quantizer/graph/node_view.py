"""Shows a node's inputs, outputs and attributes under their ONNX schema names."""

from typing import Any

import onnx_ir as ir

from ..core.errors import ModelError, suggest
from .basics import name_of
from .schemas import find_schema


class NodeView:
    """A node view looks up a node's values and attributes by their schema names.

    Each value carries its `dtype` and `shape`, which are None where they are not known. An op
    without a schema has the connections input0, input1, ... and output0, output1, ...
    """

    def __init__(self, node: ir.Node, opsets: dict[str, int]) -> None:
        self.node = node
        self.name = name_of(node)
        self.op_type = node.op_type
        self._schema = find_schema(node.op_type, node.domain, opsets.get(node.domain))
        self.input_names = self._names("input", len(node.inputs))
        self.output_names = self._names("output", len(node.outputs))

    def _names(self, side: str, count: int) -> list[str]:
        if self._schema is None:
            return [f"{side}{i}" for i in range(count)]
        return [formal.name for formal in getattr(self._schema, f"{side}s")]

    def values(self, connection: str) -> list[ir.Value]:
        """Return the values of an input or output: several if variadic, none if omitted."""
        sides = (self.input_names, self.node.inputs), (self.output_names, self.node.outputs)
        for names, values in sides:
            if connection in names:
                at = names.index(connection)
                found = values[at:] if at == len(names) - 1 else values[at : at + 1]
                return [value for value in found if value is not None and value.name]
        raise self._missing("connection", connection, [*self.input_names, *self.output_names])

    def optional(self, connection: str) -> ir.Value | None:
        return next(iter(self.values(connection)), None)

    def value(self, connection: str) -> ir.Value:
        value = self.optional(connection)
        if value is None:
            raise ModelError(f"{self.op_type} {self.name!r} has nothing connected to {connection}.")
        return value

    def attribute(self, name: str) -> Any:
        """Return the attribute's value, else the schema's default, else None."""
        if name in self.node.attributes:
            return self.node.attributes[name].value
        declared = self._schema.attributes if self._schema else {}
        if name not in declared:
            raise self._missing("attribute", name, [*declared, *self.node.attributes])
        default = declared[name].default_value
        return ir.serde.deserialize_attribute(default).value if default.type else None

    def _missing(self, kind: str, name: str, known: list[str]) -> ModelError:
        return ModelError(
            f"{self.op_type} {self.name!r} has no {kind} {name!r}. {suggest(name, known)}"
        )
