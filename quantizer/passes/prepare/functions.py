"""Replaces each call of a local function with the function's body."""

from collections.abc import Iterable
from itertools import zip_longest

import onnx_ir as ir

from ...core.errors import ModelError
from ...graph.basics import all_nodes, name_of, subgraphs_of
from ...graph.edits import Editor, remove_node, take_over
from ...graph.op_ids import inherit_ids


def inline_functions(model: ir.Model) -> None:
    """Inline all calls. Unlike onnx-ir's pass, this takes linear time and names nodes by call."""
    if not model.functions:
        return
    editor = Editor(model)
    pending = all_nodes(model)[::-1]
    while pending:
        call = pending.pop()
        function = model.functions.get(call.op_identifier())
        if function is None:
            continue
        for domain, version in function.opset_imports.items():
            model.opset_imports.setdefault(domain, version)
        for node in _Instance(call, function, editor).inline():
            pending += [node, *(n for graph in subgraphs_of(node) for n in graph.all_nodes())]
    model.functions.clear()


class _Instance:
    """An instance is one copy of a function's body, wired to one call."""

    def __init__(self, call: ir.Node, function: ir.Function, editor: Editor) -> None:
        if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
            raise ModelError(
                f"The node {call.name!r} has more inputs or outputs than the function "
                f"{function.name!r} that it calls. Export the model again."
            )
        self._call, self._function, self._editor = call, function, editor
        self._values: dict[ir.Value | None, ir.Value | None] = {None: None}
        self._values.update(zip_longest(function.inputs, call.inputs))
        self._arguments = {**function.attributes, **call.attributes}

    def inline(self) -> list[ir.Node]:
        nodes = self._copy_nodes(self._function)
        self._call.prepend(nodes)
        for output, result in zip(self._call.outputs, self._function.outputs, strict=False):
            if output.name:
                # Through an Identity, as a function may return an input, or one value twice.
                copy = self._editor.before(self._call, "Identity", [self._values[result]])
                copy.type = output.type
                take_over(copy, output)
        remove_node(self._call)
        return nodes

    def _name(self, name: str) -> str:
        return self._editor.name(f"{name_of(self._call)}/{name}")

    def _declare(self, value: ir.Value) -> ir.Value:
        name = self._name(value.name) if value.name else ""
        copy = ir.Value(
            name=name, type=value.type, shape=value.shape, const_value=value.const_value
        )
        self._values[value] = copy
        return copy

    def _copy_nodes(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        outputs = {node: [self._declare(value) for value in node.outputs] for node in nodes}
        copies = []
        for node in outputs:
            copy = ir.Node(
                node.domain,
                node.op_type,
                [self._values[value] for value in node.inputs],
                [a for a in map(self._copy_attribute, node.attributes.values()) if a is not None],
                overload=node.overload,
                outputs=outputs[node],
                name=self._name(node.name or node.op_type),
            )
            inherit_ids(copy, self._call)
            copies.append(copy)
        return copies

    def _copy_attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        name = attribute.name
        if attribute.ref_attr_name:
            argument = self._arguments.get(attribute.ref_attr_name)
            if argument is None or argument.value is None:
                return None
            attribute = argument
        if attribute.type == ir.AttributeType.GRAPH:
            return ir.AttrGraph(name, self._copy_graph(attribute.as_graph()))
        if attribute.type == ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(name, [self._copy_graph(g) for g in attribute.as_graphs()])
        return ir.Attr(name, attribute.type, attribute.value)

    def _copy_graph(self, graph: ir.Graph) -> ir.Graph:
        given = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
        copies = {value: self._declare(value) for value in given}
        for value in (value for node in graph for value in node.inputs):
            self._values.setdefault(value, value)  # a graph argument reads the caller's values
        nodes = self._copy_nodes(graph)
        return ir.Graph(
            [copies[value] for value in graph.inputs],
            [copy for value in graph.outputs if (copy := self._values[value]) is not None],
            nodes=nodes,
            initializers=[copies[value] for value in graph.initializers.values()],
            name=graph.name,
        )
