"""Reads the scales that a model already carries in its Q/DQ nodes."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.edits import Editor
from ..core.graphs import MICROSOFT, Array, all_nodes, constant_of, input_at, name_of, sole_consumer
from ..propagation import QuantParams
from .prepare import remove_dead_code

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_WEIGHT_SLOTS = {(op_type, 1) for op_type in (*_LAYERS, "LSTM", "GRU", "RNN")}
_WEIGHT_SLOTS |= {("Gather", 0), ("LSTM", 2), ("GRU", 2), ("RNN", 2)}
_OPERAND_OF = ("Add", "Mul", "Concat", "Where")


def _is(node: ir.Node | None, op_type: str) -> bool:
    return node is not None and node.op_type == op_type and node.domain in ("", MICROSOFT)


def _grid(node: ir.Node, dtype: str, rank: int = 0) -> QuantParams | None:
    """The grid of a Q or DQ node, if it is a constant 8-bit one with a single zero point."""
    scale, zero_point = constant_of(node.inputs[1]), constant_of(input_at(node, 2))
    if scale is None or scale.dtype != np.float32 or node.attributes.get_int("block_size"):
        return None
    if input_at(node, 2) is None and not node.attributes.get_int("output_dtype"):
        zero_point = np.zeros((), dtype)
    if zero_point is None or len(np.unique(zero_point)) != 1 or (scale.size > 1 and not rank):
        return None
    axis = node.attributes.get_int("axis", 1) % rank if scale.size > 1 else None
    try:
        kind = zero_point.dtype.name
        return QuantParams(scale.squeeze(), zero_point.flat[0], kind, axis, "imported")  # type: ignore[arg-type]
    except ValueError:
        return None


def fake_quantizer(node: ir.Node) -> tuple[QuantParams, list[ir.Node]] | None:
    """The grid and the DQ nodes of a QuantizeLinear whose codes are only dequantized again."""
    if not _is(node, "QuantizeLinear") or constant_of(node.inputs[0]) is not None:
        return None
    grid, codes = _grid(node, "uint8"), node.outputs[0]
    readers = list(codes.consumers())
    if grid is None or codes.is_graph_output() or not readers:
        return None
    for reader in readers:
        plain = _is(reader, "DequantizeLinear") and reader.graph is node.graph
        if not plain or _grid(reader, grid.dtype) != grid:
            return None
    return grid.as_uint8(), readers


def import_constants(model: ir.Model) -> dict[str, QuantParams]:
    """Turn dequantized constants back into float ones, and return their grids by name.

    Quantizing such a constant on its grid gives the same codes again. A grid that no form can
    write, such as an asymmetric or a 4-bit one, stays in the graph as it is.
    """
    dequantizers = [node for node in all_nodes(model) if _is(node, "DequantizeLinear")]
    if not dequantizers:
        return {}
    editor, grids = Editor(model), {}
    for node in dequantizers:
        found = _dequantized_constant(node)
        if found is not None:
            value, array, params = found
            grids[name_of(_make_constant(editor, value, array))] = params
    for node in dequantizers:
        bias = _dequantized_bias(node, grids)
        if bias is not None:
            _make_constant(editor, node.outputs[0], bias)
    remove_dead_code(model)
    return grids


def _make_constant(editor: Editor, value: ir.Value, array: Array) -> ir.Value:
    constant = editor.constant(name_of(value), array)
    name, value.name = value.name, editor.name(name_of(value))
    constant.name = name
    value.replace_all_uses_with(constant)
    return constant


def _dequantized_constant(node: ir.Node) -> tuple[ir.Value, Array, QuantParams] | None:
    codes, value = _codes(node.inputs[0]), node.outputs[0]
    params = None if codes is None else _grid(node, codes.dtype.name, codes.ndim)
    if codes is None or params is None:
        return None
    array, reader = params.dequantize(codes), sole_consumer(value)
    if reader is not None and _is(reader, "Transpose"):  # how a Linear layer is exported
        order = list(reader.attributes.get_ints("perm", range(array.ndim)[::-1]))
        axis = None if params.axis is None else order.index(params.axis)
        value, array, params = reader.outputs[0], array.transpose(order), replace(params, axis=axis)
    slots = {(use.node.op_type, use.idx) for use in value.uses()}
    is_weight = slots <= _WEIGHT_SLOTS and params.is_symmetric
    is_operand = params.axis is None and all(op_type in _OPERAND_OF for op_type, _ in slots)
    usable = (is_weight or is_operand) and not value.is_graph_output()
    return (value, array, params) if usable else None


def _codes(value: ir.Value | None) -> Array | None:
    producer = None if value is None else value.producer()
    if producer is None or not _is(producer, "QuantizeLinear"):
        return constant_of(value)
    weight = constant_of(producer.inputs[0])
    params = None if weight is None else _grid(producer, "uint8", weight.ndim)
    return None if weight is None or params is None else params.quantize(weight)


def _dequantized_bias(node: ir.Node, grids: dict[str, QuantParams]) -> Array | None:
    """The values of an int32 bias, if it belongs to layers whose weights were imported."""
    codes, scale = map(constant_of, node.inputs[:2])
    if codes is None or scale is None or codes.dtype != np.int32 or codes.ndim != 1:
        return None
    for reader, index in node.outputs[0].uses():
        other = reader.inputs[1 - index] if reader.op_type == "Add" else None
        layer = reader if other is None else other.producer()
        weight = input_at(layer, 1) if layer is not None and layer.op_type in _LAYERS else None
        if weight is None or weight.name not in grids:
            return None
    return None if node.outputs[0].is_graph_output() else codes.astype(np.float32) * scale
