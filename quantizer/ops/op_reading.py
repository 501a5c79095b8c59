"""Reads the ops of a prepared model against the op table."""

import re
from collections.abc import Container

import numpy as np
import onnx_ir as ir

from ..graph.basics import all_nodes, constant_of, is_constant, is_dequantized, is_op, sole_consumer
from ..graph.node_view import NodeView
from .kernel_limits import is_channel_bias, no_weightless_kernel, unusable_weight
from .layers import MAT_MUL
from .op import Family, LayerSpec, Op
from .op_spec import OpSpec, Role
from .op_table import OpTable, layer_of
from .qdq_nodes import fake_quantizer


def read_ops(model: ir.Model, table: OpTable, float_ops: Container[str] = ()) -> dict[str, Op]:
    """Return every op by name, in running order.

    No layer absorbs one of `float_ops` as its bias.
    """
    ops = {}
    for node in all_nodes(model):
        op = Op(NodeView(node, model.opset_imports), table.get((node.domain, node.op_type)))
        ops[op.name] = op
        if op.spec is None:
            _read_unlisted(op, model)
            continue
        op.outputs = [value for value in node.outputs if value.name]
        connections = op.spec.data or op.view.input_names[:1]
        op.data = [value for connection in connections for value in op.view.values(connection)]
        layer = layer_of(op.spec)
        if layer is not None and (op.spec.role is Role.LAYER or is_constant(op.data[0])):
            _read_layer(op, layer, float_ops)
        else:
            _read_weightless(op, op.spec)
    return ops


def _read_unlisted(op: Op, model: ir.Model) -> None:
    pair = fake_quantizer(op.node) if op.node.graph is model.graph else None
    if pair is None:
        known = re.search("[Qq]uantize|QLinear|QGemm|Integer|NBits", op.op_type)
        op.limit = "it came quantized" if known else f"no INT8 kernel pays for {op.op_type}"
        return
    op.imported, op.absorbed = pair
    op.outputs = [node.outputs[0] for node in op.absorbed]
    # The scale is that of the input too, unless others read the input as it is.
    op.data = [v for v in op.node.inputs[:1] if v is not None and sole_consumer(v) is op.node]
    op.role = Role.IMMUTABLE if op.data else Role.RESCALING


def _read_layer(op: Op, layer: LayerSpec, float_ops: Container[str]) -> None:
    weights, row = layer.find(op), layer.row
    if layer is MAT_MUL and all(map(_is_activation, op.node.inputs)):
        op.multiplies_activations, op.data = True, [*op.data, *weights.values()]
        return
    op.limit = next(filter(None, map(unusable_weight, weights.values())), "")
    if op.limit:
        return
    op.role, op.layer, op.weights = Role.LAYER, layer, weights
    op.axis = row.weight_axis % op.weight().ndim
    op.bias = op.view.optional(row.bias) if row.bias else None
    op.limit = layer.read(op)
    if not op.limit and layer.family is Family.PRODUCT and row.bias is None:
        _absorb_bias(op, float_ops)


def _is_activation(value: ir.Value | None) -> bool:
    is_float = value is not None and value.dtype == ir.DataType.FLOAT
    return is_float and not is_constant(value) and not is_dequantized(value)


def _absorb_bias(op: Op, float_ops: Container[str]) -> None:
    add = sole_consumer(op.outputs[0])
    if add is None or not is_op(add, "Add") or add.name in float_ops:
        return
    for value in add.inputs:
        bias = constant_of(value)
        if bias is not None and is_channel_bias(op, bias):
            op.bias, op.absorbed, op.outputs = value, [add], list(add.outputs)


def _read_weightless(op: Op, spec: OpSpec) -> None:
    op.limit = no_weightless_kernel(op)
    if op.limit:
        return
    op.role = spec.role
    if op.op_type == "Relu":
        op.bounds = (0.0, np.inf)
    elif op.op_type == "Clip":
        low, high = (constant_of(value) for value in (*op.node.inputs, None, None)[1:3])
        op.bounds = -np.inf if low is None else low.item(), np.inf if high is None else high.item()
    elif op.op_type == "Mul":
        for i, factor in enumerate(map(constant_of, op.data)):
            x = op.data[1 - i]
            if factor is None or factor.size != 1 or factor.ndim > len(x.shape or ()):
                continue
            if 1e-9 < factor.item() < 1e9:  # it only changes the scale
                op.role, op.factor, op.data = Role.IMMUTABLE, factor.item(), [x]
                break
