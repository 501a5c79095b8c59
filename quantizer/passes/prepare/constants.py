"""Makes every constant an initializer of the main graph, and no initializer an input."""

import numpy as np
import onnx_ir as ir

from ...core.errors import ModelError
from ...graph.basics import add_tensor, all_graphs, all_nodes, is_op, name_of
from ...graph.edits import Editor, remove_node

NUMBER_TYPES = {  # by the attribute that a Constant holds its value in
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def lift_constants(model: ir.Model) -> None:
    editor = Editor(model)
    for graph in all_graphs(model.graph):
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        for value in list(graph.initializers.values()):
            _lift_initializer(value, graph, editor)
    for node in all_nodes(model):
        if is_op(node, "Constant"):
            output, name = node.outputs[0], editor.name_for_constant(node.outputs[0])
            constant = add_tensor(model.graph, name, _tensor_of(node, name))
            editor.replace_with_constant(output, constant)
            output.const_value = None
            remove_node(node)


def _lift_initializer(value: ir.Value, graph: ir.Graph, editor: Editor) -> None:
    tensor = value.const_value
    assert tensor is not None
    if value.is_graph_output():
        editor.return_through(value, "Identity", "value")
    value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    if graph is not editor.graph:
        del graph.initializers[name_of(value)]
        editor.graph.register_initializer(value)


def _tensor_of(node: ir.Node, name: str) -> ir.TensorProtocol:
    """Return a Constant's value as a new tensor, since inlined calls share the node's own."""
    for key, attribute in node.attributes.items():
        if key == "value":
            tensor: ir.TensorProtocol = attribute.value  # `as_tensor` is very slow
            is_text = tensor.dtype == ir.DataType.STRING
            return tensor if is_text else ir.Tensor(tensor.numpy(), tensor.dtype, name=name)
        if key in NUMBER_TYPES:
            return ir.Tensor(np.array(attribute.value, NUMBER_TYPES[key]), name=name)
        if key in ("value_string", "value_strings"):
            return ir.StringTensor(np.char.encode(np.array(attribute.value, np.str_), "utf-8"))
    raise ModelError(f"The Constant node {node.name!r} has no value. Export the model again.")
