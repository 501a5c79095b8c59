"""Makes every constant an initializer of the main graph, and no initializer an input."""

import numpy as np
import onnx_ir as ir

from ...core.errors import ModelError
from ...graph.basics import all_nodes, is_op, name_of
from ...graph.edits import Editor, remove_node, take_over

_NUMBER_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def lift_constants(model: ir.Model) -> None:
    editor = Editor(model)
    for graph in list(model.graphs()):
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        for value in list(graph.initializers.values()):
            _lift_initializer(value, graph, editor)
    for node in all_nodes(model):
        if is_op(node, "Constant"):
            output = node.outputs[0]
            constant = _register(model.graph, editor.name_for_constant(output), _tensor_of(node))
            editor.replace_with_constant(output, constant)
            output.const_value = None
            remove_node(node)


def _lift_initializer(value: ir.Value, graph: ir.Graph, editor: Editor) -> None:
    tensor = value.const_value
    assert tensor is not None
    if value.is_graph_output():
        identity = editor.node("Identity", [None], f"{name_of(value)}_value")
        spare_name = identity.outputs[0].name
        graph.append(identity)
        readers = value.uses()
        take_over(identity.outputs[0], value)
        value.name = spare_name
        for reader, index in [*readers, (identity, 0)]:
            reader.replace_input_with(index, value)
    value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    if graph is not editor.graph:
        del graph.initializers[name_of(value)]
        editor.graph.register_initializer(value)


def _register(graph: ir.Graph, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    if tensor.dtype != ir.DataType.STRING:  # inlined calls share a tensor, which has one name
        tensor = ir.Tensor(tensor.numpy(), tensor.dtype, name=name)
    shape = ir.Shape(tensor.shape.numpy())
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def _tensor_of(node: ir.Node) -> ir.TensorProtocol:
    for name, attribute in node.attributes.items():
        if name == "value":
            return attribute.as_tensor()
        if name in _NUMBER_TYPES:
            return ir.Tensor(np.array(attribute.value, _NUMBER_TYPES[name]))
        if name in ("value_string", "value_strings"):
            return ir.StringTensor(np.char.encode(np.array(attribute.value, np.str_), "utf-8"))
    raise ModelError(f"The Constant node {node.name!r} has no value. Export the model again.")
