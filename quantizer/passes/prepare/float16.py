"""Computes a float16 or bfloat16 model in float32, behind Casts that keep its interface."""

import numpy as np
import onnx_ir as ir

from ...graph.basics import MICROSOFT, all_nodes, all_values, is_op, name_of
from ...graph.edits import Editor

_FLOAT = ir.DataType.FLOAT
NARROW_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
WIDENED_FROM = "widened_from"  # marks a node that read no wider floats with the type that it read
_TYPE_ATTRIBUTES = {
    "dtype",
    "output_datatype",
    "output_dtype",
    "precision",
    "softmax_precision",
    "stash_type",
    "to",
}


def widen(model: ir.Model, half: ir.DataType) -> None:
    """Turn every inner tensor of the type `half` into float32, if all ops allow that."""
    graph, nodes = model.graph, all_nodes(model)
    halves = [value for value in dict.fromkeys(all_values(model)) if value.dtype == half]
    inputs = [value for value in graph.inputs if value.dtype == half]
    outputs = [v for v in dict.fromkeys(graph.outputs) if v.dtype == half and v.producer()]
    can_cast = all(isinstance(value.type, ir.TensorType) for value in inputs + outputs)
    if not halves or not can_cast or any(_needs_type(node, half) for node in nodes):
        return
    editor = Editor(model)
    for node in nodes:
        types = {value.dtype for value in node.inputs if value is not None}
        if half in types and _FLOAT not in types:
            node.meta[WIDENED_FROM] = half
        if node.domain == "":
            _widen_attributes(node, half)
    for value in inputs:
        _cast_input(value, editor)
    for value in outputs:
        editor.return_through(value, "Cast", "float32", to=int(half))
    for value in halves:
        if value.graph is graph and value.is_graph_input():
            continue
        if value.type is not None:
            value.type = _widened(value.type, half)
        if value.const_value is not None:
            value.const_value = ir.Tensor(value.const_value.numpy().astype(np.float32))


def runnable(model: ir.Model) -> ir.Model:
    """Return the model, or a float32 copy if it has bfloat16 layers, which CPUs cannot run."""
    half = ir.DataType.BFLOAT16
    readers = (node for v in all_values(model) if v.dtype == half for node in v.consumers())
    if all(is_op(node, "Cast") for node in readers):
        return model
    copy = model.clone()
    widen(copy, half)
    return copy


def _needs_type(node: ir.Node, half: ir.DataType) -> bool:
    """Return whether the node reads raw bits, or is a custom op that may lack a float32 kernel."""
    is_opaque = is_op(node, "BitCast") or node.domain not in ("", MICROSOFT)
    return is_opaque and any(v and v.dtype == half for v in (*node.inputs, *node.outputs))


def _widened(kind: ir.TypeProtocol, half: ir.DataType) -> ir.TypeProtocol:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return type(kind)(_widened(kind.elem_type, half))
    return ir.TensorType(_FLOAT) if kind.dtype == half else kind


def _widen_attributes(node: ir.Node, half: ir.DataType) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in _TYPE_ATTRIBUTES and attribute.value == half:
            node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == half:
            array = attribute.value.numpy().astype(np.float32)
            node.attributes[name] = ir.AttrTensor(name, ir.Tensor(array))
        elif attribute.type == ir.AttributeType.TYPE_PROTO:
            widened = ir.TypeAndShape(_widened(attribute.value.type, half), attribute.value.shape)
            node.attributes[name] = ir.AttrTypeProto(name, widened)


def _cast_input(value: ir.Value, editor: Editor) -> None:
    readers = value.uses()
    if readers:
        cast = editor.node("Cast", [value], f"{name_of(value)}_float32", to=int(_FLOAT))
        cast.outputs[0].dtype, cast.outputs[0].shape = _FLOAT, value.shape
        editor.graph.insert_before(editor.graph[0], cast)
        for reader, index in readers:
            reader.replace_input_with(index, cast.outputs[0])
