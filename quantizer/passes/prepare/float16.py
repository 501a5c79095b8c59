"""Computes a float16 or bfloat16 model in float32, behind Casts that keep its interface."""

import numpy as np
import onnx_ir as ir

from ...graph.basics import MICROSOFT, all_nodes, all_values, is_op, name_of
from ...graph.edits import Editor, take_over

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
        _cast_output(value, half, editor)
    for value in halves:
        if value.graph is graph and value.is_graph_input():
            continue
        if value.type is not None:
            value.type = _widened(value.type, half)
        if value.const_value is not None:
            value.const_value = ir.Tensor(value.const_value.numpy().astype(np.float32))


def runnable(model: ir.Model) -> ir.Model:
    """The model, or a widened copy if it has bfloat16 layers, for which CPUs have no kernels."""
    half = ir.DataType.BFLOAT16
    readers = (node for v in all_values(model) if v.dtype == half for node in v.consumers())
    if all(is_op(node, "Cast") for node in readers):
        return model
    copy = model.clone()
    widen(copy, half)
    return copy


def _needs_type(node: ir.Node, half: ir.DataType) -> bool:
    """Whether the node reads the bits, or is a custom op that may have no float32 kernel."""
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


def _cast_output(value: ir.Value, half: ir.DataType, editor: Editor) -> None:
    cast = editor.node("Cast", [None], f"{name_of(value)}_float32", to=int(half))
    editor.graph.append(cast)
    readers, spare_name = value.uses(), cast.outputs[0].name
    take_over(cast.outputs[0], value)
    value.name = spare_name
    for reader, index in [*readers, (cast, 0)]:
        reader.replace_input_with(index, value)
