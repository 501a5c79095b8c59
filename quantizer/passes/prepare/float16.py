"""Computes a float16 model in float32, behind Casts that keep its inputs and outputs."""

import numpy as np
import onnx_ir as ir

from ...core.edits import Editor, take_over
from ...core.graphs import MICROSOFT, all_nodes, all_values, is_op, name_of

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
WAS_FLOAT16 = "was_float16"  # the mark of a node that read no wider floats
_TYPE_ATTRIBUTES = {
    "dtype",
    "output_datatype",
    "output_dtype",
    "precision",
    "softmax_precision",
    "stash_type",
    "to",
}


def widen_float16(model: ir.Model) -> None:
    graph, nodes = model.graph, all_nodes(model)
    halves = [value for value in dict.fromkeys(all_values(model)) if value.dtype == _HALF]
    inputs = [value for value in graph.inputs if value.dtype == _HALF]
    outputs = [v for v in dict.fromkeys(graph.outputs) if v.dtype == _HALF and v.producer()]
    can_cast = all(isinstance(value.type, ir.TensorType) for value in inputs + outputs)
    if not halves or not can_cast or any(map(_needs_float16, nodes)):
        return
    editor = Editor(model)
    for node in nodes:
        types = {value.dtype for value in node.inputs if value is not None}
        node.meta[WAS_FLOAT16] = _HALF in types and _FLOAT not in types
        if node.domain == "":
            _widen_attributes(node)
    for value in inputs:
        _cast_input(value, editor)
    for value in outputs:
        _cast_output(value, editor)
    for value in halves:
        if value.type is not None and not (value.graph is graph and value.is_graph_input()):
            value.type = _widened(value.type)
        if value.const_value is not None:
            value.const_value = ir.Tensor(value.const_value.numpy().astype(np.float32))


def _needs_float16(node: ir.Node) -> bool:
    """Whether the node reads the bits, or is a custom op that may have no float32 kernel."""
    is_opaque = is_op(node, "BitCast") or node.domain not in ("", MICROSOFT)
    return is_opaque and any(v and v.dtype == _HALF for v in (*node.inputs, *node.outputs))


def _widened(kind: ir.TypeProtocol) -> ir.TypeProtocol:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return type(kind)(_widened(kind.elem_type))
    return ir.TensorType(_FLOAT) if kind.dtype == _HALF else kind


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in _TYPE_ATTRIBUTES and attribute.value == _HALF:
            node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _HALF:
            array = attribute.value.numpy().astype(np.float32)
            node.attributes[name] = ir.AttrTensor(name, ir.Tensor(array))
        elif attribute.type == ir.AttributeType.TYPE_PROTO:
            widened = ir.TypeAndShape(_widened(attribute.value.type), attribute.value.shape)
            node.attributes[name] = ir.AttrTypeProto(name, widened)


def _cast_input(value: ir.Value, editor: Editor) -> None:
    readers = value.uses()
    if readers:
        cast = editor.node("Cast", [value], f"{name_of(value)}_float32", to=int(_FLOAT))
        cast.outputs[0].dtype, cast.outputs[0].shape = _FLOAT, value.shape
        editor.graph.insert_before(editor.graph[0], cast)
        for reader, index in readers:
            reader.replace_input_with(index, cast.outputs[0])


def _cast_output(value: ir.Value, editor: Editor) -> None:
    cast = editor.node("Cast", [None], f"{name_of(value)}_float32", to=int(_HALF))
    editor.graph.append(cast)
    readers, spare_name = value.uses(), cast.outputs[0].name
    take_over(cast.outputs[0], value)
    value.name = spare_name
    for reader, index in [*readers, (cast, 0)]:
        reader.replace_input_with(index, value)
