"""Turns the constants that a model dequantizes back into float ones, and notes their scales."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, all_nodes, constant_of, input_at, name_of, sole_consumer
from ..graph.dead_code import remove_dead_code
from ..graph.edits import Editor
from ..ops.qdq_nodes import is_qdq, params_of
from ..propagation import QuantParams
from .step import Pass, Step

_GRID = "imported_grid"
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_WEIGHT_SLOTS = {(op_type, 1) for op_type in (*_LAYERS, "LSTM", "GRU", "RNN")}
_WEIGHT_SLOTS |= {("Gather", 0), ("LSTM", 2), ("GRU", 2), ("RNN", 2)}
_OPERAND_OF = ("Add", "Mul", "Concat", "Where")


def imported_params(model: ir.Model) -> dict[str, QuantParams]:
    """Return the quantization parameters of each constant that the pass restored, by its name."""
    constants = model.graph.initializers
    return {name: value.meta[_GRID] for name, value in constants.items() if _GRID in value.meta}


def _import_constants(model: ir.Model, step: Step) -> None:
    """Restore the constants, which their own parameters quantize to the same values again.

    One that no form can write, such as an asymmetric or a 4-bit weight, stays as it is.
    """
    dequantizers = [node for node in all_nodes(model) if is_qdq(node, "DequantizeLinear")]
    if not dequantizers:
        return
    editor = Editor(model)
    for node in dequantizers:
        if found := _dequantized_constant(node):
            value, array, params = found
            _make_constant(editor, value, array).meta[_GRID] = params
    imported = imported_params(model)
    for node in dequantizers:
        if (bias := _dequantized_bias(node, imported)) is not None:
            _make_constant(editor, node.outputs[0], bias)
    remove_dead_code(model)


IMPORT_SCALES = Pass("import_scales", "always", _import_constants)


def _make_constant(editor: Editor, value: ir.Value, array: Array) -> ir.Value:
    constant = editor.constant(name_of(value), array)
    name, value.name = value.name, editor.name(name_of(value))
    constant.name = name
    value.replace_all_uses_with(constant)
    return constant


def _dequantized_constant(node: ir.Node) -> tuple[ir.Value, Array, QuantParams] | None:
    quantized, value = _quantized(node.inputs[0]), node.outputs[0]
    params = None if quantized is None else params_of(node, quantized.dtype.name, quantized.ndim)
    if quantized is None or params is None:
        return None
    array, reader = params.dequantize(quantized), sole_consumer(value)
    if reader is not None and is_qdq(reader, "Transpose"):  # how a Linear layer is exported
        order = list(reader.attributes.get_ints("perm", range(array.ndim)[::-1]))
        axis = None if params.axis is None else order.index(params.axis)
        value, array, params = reader.outputs[0], array.transpose(order), replace(params, axis=axis)
    slots = {(use.node.op_type, use.idx) for use in value.uses()}
    is_weight = slots <= _WEIGHT_SLOTS and params.is_symmetric
    is_operand = params.axis is None and all(op_type in _OPERAND_OF for op_type, _ in slots)
    usable = (is_weight or is_operand) and not value.is_graph_output()
    return (value, array, params) if usable else None


def _quantized(value: ir.Value | None) -> Array | None:
    producer = None if value is None else value.producer()
    if producer is None or not is_qdq(producer, "QuantizeLinear"):
        return constant_of(value)
    weight = constant_of(producer.inputs[0])
    params = None if weight is None else params_of(producer, "uint8", weight.ndim)
    return None if weight is None or params is None else params.quantize(weight)


def _dequantized_bias(node: ir.Node, imported: dict[str, QuantParams]) -> Array | None:
    """Return the values of an int32 bias, if it belongs to layers whose weights were imported."""
    quantized, scale = map(constant_of, node.inputs[:2])
    if quantized is None or scale is None or quantized.dtype != np.int32 or quantized.ndim != 1:
        return None
    for reader, index in node.outputs[0].uses():
        other = reader.inputs[1 - index] if reader.op_type == "Add" else None
        layer = reader if other is None else other.producer()
        weight = input_at(layer, 1) if layer is not None and layer.op_type in _LAYERS else None
        if weight is None or weight.name not in imported:
            return None
    return None if node.outputs[0].is_graph_output() else quantized.astype(np.float32) * scale
