"""Holds the graph edits that several stages share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .basics import Array, Namer, add_constant, input_at, name_of, subgraphs_of
from .op_ids import inherit_ids

Writer = Callable[..., ir.Value]  # (op type, *inputs, **attributes) -> the new node's output


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(index, value)


def set_attributes(node: ir.Node, **attributes: Any) -> None:
    node.attributes.update({a.name: a for a in ir.convenience.convert_attributes(attributes)})


def remove_node(node: ir.Node) -> None:
    """Remove a node whose outputs nobody reads, and release all that it and its bodies read."""
    assert node.graph is not None
    for graph in subgraphs_of(node):
        for inner in graph.all_nodes():
            inner.resize_inputs(0)
    node.resize_inputs(0)
    node.graph.remove(node)


def take_over(heir: ir.Value, old: ir.Value) -> None:
    """Give `heir` the name and the readers of `old`, whose producer is about to go."""
    if old.is_graph_output():
        heir.type, heir.shape, heir.doc_string = old.type, old.shape, old.doc_string
        heir.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(heir, replace_graph_outputs=True)
    heir.name = old.name


def replace_node(node: ir.Node, result: ir.Value) -> None:
    """Remove a node, and give the name and the readers of its output to `result`."""
    take_over(result, node.outputs[0])
    remove_node(node)


class Editor:
    """Adds nodes and constants to a model, under names that are still free."""

    def __init__(self, model: ir.Model, short_names: bool = False) -> None:
        self.graph = model.graph
        self.name = Namer.of(model, short_names)

    def constant(self, hint: str, array: Array) -> ir.Value:
        return add_constant(self.graph, self.name(hint), array)

    def node(
        self, op_type: str, inputs: Sequence[ir.Value | None], hint: str, **attrs: Any
    ) -> ir.Node:
        """Return a node that is in no graph yet. `attrs` may also hold its `domain`."""
        output, name = ir.Value(name=self.name(hint)), self.name(f"{hint}_{op_type}")
        domain = attrs.pop("domain", "")
        return ir.node(op_type, inputs, attrs, domain=domain, outputs=[output], name=name)

    def before(
        self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], **attrs: Any
    ) -> ir.Value:
        """Insert a node that does a part of `node`'s work before it, and return its output."""
        helper = self.node(op_type, inputs, f"{name_of(node)}_{op_type.lower()}", **attrs)
        inherit_ids(helper, node)
        node.prepend(helper)
        return helper.outputs[0]

    def writer(self, node: ir.Node, suffix: str = "constant") -> Writer:
        """Return `before` for one node. An input that is plain data becomes a `literal`."""

        def write(op_type: str, *inputs: Any, **attrs: Any) -> ir.Value:
            values = [
                v if v is None or isinstance(v, ir.Value) else self.literal(node, suffix, v)
                for v in inputs
            ]
            return self.before(node, op_type, values, **attrs)

        return write

    def literal(self, node: ir.Node, suffix: str, data: Any) -> ir.Value:
        """Add a constant for `node`. Data without a NumPy type is stored as int64."""
        is_typed = isinstance(data, np.ndarray | np.floating)
        array = np.asarray(data, None if is_typed else np.int64)
        return self.constant(f"{name_of(node)}_{suffix}", array)

    def after(self, node: ir.Node, op_type: str, *inputs: ir.Value, **attrs: Any) -> None:
        """Pass `node`'s output through a new node, whose result takes its name."""
        output = node.outputs[0]
        helper = self.node(op_type, [None, *inputs], f"{name_of(output)}_raw", **attrs)
        inherit_ids(helper, node)
        node.append(helper)
        spare_name = helper.outputs[0].name
        take_over(helper.outputs[0], output)
        output.name, output.shape = spare_name, None
        helper.replace_input_with(0, output)

    def return_through(self, value: ir.Value, op_type: str, suffix: str, **attrs: Any) -> None:
        """Put a node between `value` and the graph output that it is. Its readers keep `value`."""
        assert value.graph is not None
        last = self.node(op_type, [None], f"{name_of(value)}_{suffix}", **attrs)
        value.graph.append(last)
        readers, spare_name = value.uses(), last.outputs[0].name
        take_over(last.outputs[0], value)
        value.name = spare_name
        for reader, index in [*readers, (last, 0)]:
            reader.replace_input_with(index, value)

    def expose(self, value: ir.Value, name: str) -> None:
        """Add an output with the value of a tensor of the main graph, which keeps its own name."""
        copy = self.node("Identity", [value], name)
        copy.outputs[0].name = name
        self.graph.append(copy)
        self.graph.outputs.append(copy.outputs[0])

    def set_parameter(self, node: ir.Node, index: int, array: Array) -> None:
        """Make `array` an input of `node`, under the old input's name unless others read that."""
        old = input_at(node, index)
        if old is not None and len(old.uses()) == 1 and not old.is_graph_output():
            old.const_value = ir.Tensor(array, name=old.name)
            old.shape = ir.Shape(array.shape)
        else:
            hint = f"{name_of(node)}_bias" if old is None else name_of(old)
            set_input(node, index, self.constant(hint, array))

    def replace_with_constant(self, value: ir.Value, constant: ir.Value) -> None:
        """Point the readers of a node's output at `constant`."""
        for reader, index in value.uses():
            reader.replace_input_with(index, constant)
        if value.is_graph_output():  # a subgraph cannot return an outer value directly
            producer = value.producer()
            assert producer is not None
            take_over(self.before(producer, "Identity", [constant]), value)

    def name_for_constant(self, value: ir.Value) -> str:
        """Return a name for the constant replacing `value`: its own, unless an output needs it."""
        name = name_of(value)
        return self.name(f"{name}_value") if value.is_graph_output() else name
