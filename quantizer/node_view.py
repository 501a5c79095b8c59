"""One view of a node: its inputs, outputs and attributes under their ONNX schema names."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from .errors import ModelError, suggest
from .graphs import name_of


@cache
def find_schema(op_type: str, domain: str = "", opset: int | None = None) -> Any:
    """The schema at that opset (the newest if None), or None for an op that ONNX lacks."""
    try:
        return onnx.defs.get_schema(op_type, opset or onnx.defs.onnx_opset_version(), domain)
    except onnx.defs.SchemaError:
        return None


class NodeView:
    """Each value carries its `dtype` and `shape`, which are None where they are not known.

    An op without a schema has the connections input0, input1, ... and output0, output1, ...
    """

    def __init__(self, node: ir.Node, opsets: dict[str, int]) -> None:
        self.node = node
        self.name = name_of(node)
        self.op_type = node.op_type
        self._schema = find_schema(node.op_type, node.domain, opsets.get(node.domain))
        self._inputs = self._by_name(node.inputs, "input")
        self._outputs = self._by_name(node.outputs, "output")

    def _by_name(self, values: Sequence[ir.Value | None], side: str) -> dict[str, list[ir.Value]]:
        if self._schema is None:
            names = [f"{side}{i}" for i in range(len(values))]
        else:
            names = [formal.name for formal in getattr(self._schema, f"{side}s")]
        by_name: dict[str, list[ir.Value]] = {name: [] for name in names}
        for i, value in enumerate(values):
            if value is not None and value.name:
                by_name[names[min(i, len(names) - 1)]].append(value)  # the last may be variadic
        return by_name

    @property
    def input_names(self) -> list[str]:
        return list(self._inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs)

    def values(self, connection: str) -> list[ir.Value]:
        """All the values of an input or output: several if it is variadic, none if omitted."""
        for side in (self._inputs, self._outputs):
            if connection in side:
                return side[connection]
        raise self._missing("connection", connection, [*self._inputs, *self._outputs])

    def optional(self, connection: str) -> ir.Value | None:
        return next(iter(self.values(connection)), None)

    def value(self, connection: str) -> ir.Value:
        value = self.optional(connection)
        if value is None:
            raise ModelError(f"{self.op_type} {self.name!r} has nothing connected to {connection}.")
        return value

    def attribute(self, name: str) -> Any:
        """The attribute's value, else the schema's default, else None."""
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
