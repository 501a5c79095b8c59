"""Reads the ops of a prepared model against the op table: what each is, and what it can become."""

import re
from collections.abc import Container

import numpy as np
import onnx_ir as ir

from ..core.choices import Form, Target
from ..core.graphs import Array, all_nodes, constant_of, is_constant, is_op, name_of, sole_consumer
from ..core.node_view import NodeView
from ..core.schemas import OLDEST_OPSET
from .kernel_limits import is_channel_bias, no_integer_form, no_weightless_kernel, unusable_weights
from .op import INTEGER_FORMS, Op, drop_forms
from .op_table import MATRIX_PRODUCTS, RECURRENT, OpSpec, OpTable, Role
from .qdq_nodes import fake_quantizer


def read_ops(
    model: ir.Model, table: OpTable, target: Target, float_ops: Container[str] = ()
) -> dict[str, Op]:
    """Every op by name, in running order. No layer absorbs one of `float_ops` as its bias."""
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
        if op.spec.role is Role.LAYER or (op.spec.weights and is_constant(op.data[0])):
            _read_layer(op, op.spec, float_ops)
        else:
            _read_weightless(op, op.spec)
        _apply_limits(op, model, target)
    return ops


def _read_unlisted(op: Op, model: ir.Model) -> None:
    pair = fake_quantizer(op.node) if op.node.graph is model.graph else None
    if pair is None:
        known = re.search("[Qq]uantize|QLinear|QGemm|Integer|NBits", op.op_type)
        op.limit = "it came quantized" if known else f"no INT8 kernel pays for {op.op_type}"
        return
    op.grid, op.absorbed = pair
    op.forms, op.outputs = (Form.STATIC, Form.FLOAT), [node.outputs[0] for node in op.absorbed]
    # The grid is that of the input too, unless others read the input as it is.
    op.data = [v for v in op.node.inputs[:1] if v is not None and sole_consumer(v) is op.node]
    op.role = Role.IMMUTABLE if op.data else Role.RESCALING


def _apply_limits(op: Op, model: ir.Model, target: Target) -> None:
    if op.node.graph is not model.graph:
        drop_forms(op, [Form.STATIC], "tensors inside a subgraph cannot be calibrated")
    if model.opset_imports.get("", OLDEST_OPSET) < OLDEST_OPSET:
        drop_forms(op, INTEGER_FORMS, f"the model cannot be raised to opset {OLDEST_OPSET}")
    if target is Target.PORTABLE:
        own = INTEGER_FORMS if op.op_type == "LSTM" else [Form.BLOCKWISE]
        drop_forms(op, own, "its integer kernel exists in onnxruntime alone")


def _read_layer(op: Op, spec: OpSpec, float_ops: Container[str]) -> None:
    view = op.view
    weights = {connection: view.value(connection) for connection in spec.weights}
    axis = spec.weight_axis
    if op.op_type == "Gemm" and view.attribute("transB"):
        axis = 0
    on_the_left = op.op_type in MATRIX_PRODUCTS and is_constant(op.data[0])
    if on_the_left:
        weights, op.data, axis = {"A": op.data[0]}, [view.value("B")], -2
    op.limit = unusable_weights(list(weights.values()))
    if op.limit:
        return
    op.role, op.weights = Role.LAYER, weights
    op.axis = axis % max(op.weight().ndim, 1)
    op.bias = view.optional(spec.bias) if spec.bias else None
    op.limit = "its weight is the left operand" if on_the_left else no_integer_form(op)
    op.forms = (Form.STORAGE, Form.FLOAT)
    if op.limit:
        return
    if op.op_type in MATRIX_PRODUCTS:
        op.forms = tuple(Form)
    else:
        op.forms = (Form.DYNAMIC if op.op_type in RECURRENT else Form.STATIC, *op.forms)
    if op.op_type == "MatMul":
        _absorb_bias(op, float_ops)


def _absorb_bias(op: Op, float_ops: Container[str]) -> None:
    add = sole_consumer(op.outputs[0])
    if add is None or not is_op(add, "Add") or name_of(add) in float_ops:
        return
    for value in add.inputs:
        bias = constant_of(value)
        if bias is not None and is_channel_bias(op, bias):
            op.bias, op.absorbed, op.outputs = value, [add], list(add.outputs)


def _read_weightless(op: Op, spec: OpSpec) -> None:
    op.limit = no_weightless_kernel(op)
    if op.limit:
        return
    op.role, op.forms = spec.role, (Form.STATIC, Form.FLOAT)
    if op.op_type == "Relu":
        op.bounds = (0.0, np.inf)
    elif op.op_type == "Clip":
        low, high = (constant_of(value) for value in (*op.node.inputs, None, None)[1:3])
        op.bounds = (
            -np.inf if low is None else low.item(),
            np.inf if high is None else high.item(),
        )
    elif op.op_type == "Mul":
        for i, factor in enumerate(map(constant_of, op.data)):
            if factor is not None and _is_scale_factor(factor, op.data[1 - i]):
                op.role, op.factor, op.data = Role.IMMUTABLE, factor.item(), [op.data[1 - i]]
                break


def _is_scale_factor(factor: Array, operand: ir.Value) -> bool:
    rank = 0 if operand.shape is None else len(operand.shape)
    return factor.size == 1 and factor.ndim <= rank and 1e-9 < factor.item() < 1e9
