"""Reads the ops of a prepared model against the op table: what each is, and what it can become."""

import re
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from .choices import Form, Target
from .graphs import Array, all_nodes, constant_of, is_constant, name_of, sole_consumer
from .imported_scales import fake_quantizer
from .node_view import NodeView
from .op_table import MATRIX_PRODUCTS, RECURRENT, OpSpec, OpTable, Role
from .propagation import QuantParams

PER_AXIS_OPSET = 13
INTEGER_FORMS = tuple(form for form in Form if form.is_integer)
_DEFAULT_GRU_ACTIVATIONS = ["sigmoid", "tanh"]


@dataclass
class Op:
    """A node with the facts that planning needs. `limit` says why it has no faster form."""

    view: NodeView
    spec: OpSpec | None
    forms: tuple[Form, ...] = (Form.FLOAT,)
    limit: str = ""
    role: Role | None = None
    data: list[ir.Value] = field(default_factory=list)
    outputs: list[ir.Value] = field(default_factory=list)
    # Nodes that an integer form replaces too: a MatMul's bias Add, or the DQ nodes after a Q.
    absorbed: list[ir.Node] = field(default_factory=list)
    grid: QuantParams | None = None  # of a Q/DQ pair that the model came with
    dropped: dict[Form, str] = field(default_factory=dict)  # why it lost each of these forms
    # Layers only:
    weights: dict[str, ir.Value] = field(default_factory=dict)
    axis: int = 0
    bias: ir.Value | None = None
    # Ops that codes pass through only:
    factor: float = 1.0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def name(self) -> str:
        return self.view.name

    @property
    def op_type(self) -> str:
        return self.view.op_type

    @property
    def node(self) -> ir.Node:
        return self.view.node

    def weight(self, connection: str | None = None) -> Array:
        """The weight at that connection, or else the first."""
        array = constant_of(self.weights[connection or next(iter(self.weights))])
        assert array is not None
        return array

    @property
    def is_depthwise(self) -> bool:
        if self.op_type != "Conv":
            return False
        groups = self.view.attribute("group")
        return bool(groups > 1 and self.weight().shape[:2] == (groups, 1))

    def can_saturate(self, form: Form) -> bool:
        """Whether the kernel of this form needs pair-safe weights."""
        return form.is_integer and form is not Form.BLOCKWISE and not self.is_depthwise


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


def drop_forms(op: Op, forms: Container[Form], limit: str) -> None:
    kept = tuple(form for form in op.forms if form not in forms)
    if kept[0] is not op.forms[0]:
        op.limit = limit
    op.dropped |= {form: limit for form in op.forms if form in forms}
    op.forms = kept


def _apply_limits(op: Op, model: ir.Model, target: Target) -> None:
    if op.node.graph is not model.graph:
        drop_forms(op, [Form.STATIC], "tensors inside a subgraph cannot be calibrated")
    if model.opset_imports.get("", PER_AXIS_OPSET) < PER_AXIS_OPSET:
        drop_forms(op, INTEGER_FORMS, f"the model cannot be raised to opset {PER_AXIS_OPSET}")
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
    op.limit = _unusable_weights(list(weights.values()))
    if op.limit:
        return
    op.role, op.weights = Role.LAYER, weights
    op.axis = axis % max(op.weight().ndim, 1)
    op.bias = view.optional(spec.bias) if spec.bias else None
    op.limit = "its weight is the left operand" if on_the_left else _no_integer_form(op)
    op.forms = (Form.STORAGE, Form.FLOAT)
    if op.limit:
        return
    if op.op_type in MATRIX_PRODUCTS:
        op.forms = tuple(Form)
    else:
        op.forms = (Form.DYNAMIC if op.op_type in RECURRENT else Form.STATIC, *op.forms)
    if op.op_type == "MatMul":
        _absorb_bias(op, float_ops)


def _unusable_weights(weights: list[ir.Value]) -> str:
    for value in weights:
        array, producer = constant_of(value), value.producer()
        if producer is not None and producer.op_type == "DequantizeLinear":
            return "its weight is already quantized"
        if array is None:
            return "it has no constant weight"
        if array.dtype != np.float32:
            return f"its weight is {array.dtype}, not float32"
        if not array.size or not array.ndim:
            return "its weight is empty"
        if not np.isfinite([array.min(), array.max()]).all():
            return "its weight holds infinities or NaN"
    return ""


def _no_integer_form(op: Op) -> str:
    view, bias = op.view, constant_of(op.bias)
    if op.op_type == "Gather":
        return "a lookup has no arithmetic to speed up"
    if op.op_type in ("ConvTranspose", "RNN"):
        return f"onnxruntime has no integer {op.op_type}"
    if op.op_type in RECURRENT:
        return _no_integer_recurrence(view)
    if op.op_type == "MatMul" and op.weight().ndim != 2:
        return "the integer kernels take only a 2-D weight"
    if op.op_type == "Gemm" and (view.attribute("transA") or view.attribute("alpha") != 1):
        return "the integer kernels take neither transA nor alpha"
    if op.bias is not None and (bias is None or not _is_channel_bias(op, bias)):
        return "its bias is not one finite constant for each channel"
    if op.bias is not None and op.op_type == "Gemm" and view.attribute("beta") != 1:
        return "the integer kernels do not take beta"
    return ""


def _no_integer_recurrence(view: NodeView) -> str:
    if "layout" in view.node.attributes and view.attribute("layout"):
        return "the integer form takes only time-major input"
    if view.op_type == "LSTM":
        return ""
    activations = [name.lower() for name in view.attribute("activations") or ()]
    if activations != _DEFAULT_GRU_ACTIVATIONS * (len(activations) // 2):
        return "the integer GRU takes only the default activations"
    if view.attribute("clip") is not None:
        return "the integer GRU does not take clip"
    if view.optional("B") is not None and not is_constant(view.optional("B")):
        return "the integer GRU takes only a constant bias"
    return ""


def _is_channel_bias(op: Op, bias: Array) -> bool:
    return bias.shape == (op.weight().shape[op.axis],) and bool(np.isfinite(bias).all())


def _absorb_bias(op: Op, float_ops: Container[str]) -> None:
    add = sole_consumer(op.outputs[0])
    if add is None or (add.domain, add.op_type) != ("", "Add") or name_of(add) in float_ops:
        return
    for value in add.inputs:
        bias = constant_of(value)
        if bias is not None and _is_channel_bias(op, bias):
            op.bias, op.absorbed, op.outputs = value, [add], list(add.outputs)


def _read_weightless(op: Op, spec: OpSpec) -> None:
    op.limit = _no_weightless_kernel(op)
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


def _no_weightless_kernel(op: Op) -> str:
    view = op.view
    if any(value.dtype not in (None, ir.DataType.FLOAT) for value in (*op.data, *op.outputs)):
        return "it does not work on float32 alone"
    if not op.data or all(map(is_constant, op.data)):
        return "it reads only constants"
    if any(not np.isfinite(a).all() for a in map(constant_of, op.data) if a is not None):
        return "a constant operand holds infinities or NaN"
    if op.op_type == "MaxPool" and len(op.outputs) > 1:
        return "its indices would change with rounding"
    if op.op_type == "Resize" and view.attribute("mode") != "nearest":
        return "only a nearest Resize keeps values as they are"
    if op.op_type == "Resize" and op.node.attributes.get_float("extrapolation_value"):
        return "it fills in a value of its own"
    if op.op_type == "Clip" and not all(v is None or is_constant(v) for v in op.node.inputs[1:]):
        return "its bounds are not constants"
    return _no_integer_average(op.node) if op.op_type == "AveragePool" else ""


def _no_integer_average(node: ir.Node) -> str:
    if any(dilation != 1 for dilation in node.attributes.get_ints("dilations", ())):
        return "the integer kernel does not take dilations"
    if node.attributes.get_int("ceil_mode") and node.attributes.get_int("count_include_pad"):
        return "the integer kernel miscounts windows that overhang the padding"
    return ""
