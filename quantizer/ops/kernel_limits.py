"""Tells why an op has no integer kernel. Each check returns the reason, or "" if there is none."""

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, constant_of, is_constant, is_dequantized
from .op import Op


def magnitude(tensor: ir.TensorProtocol) -> np.floating:
    """Return a constant's largest absolute value, or NaN if it holds one.

    The copies of a model share their tensors, so a note on the tensor spares each copy the pass.
    """
    if "magnitude" not in tensor.meta:
        array = tensor.numpy()
        tensor.meta["magnitude"] = np.maximum(array.max(), -array.min())
    largest: np.floating = tensor.meta["magnitude"]
    return largest


def unusable_weight(value: ir.Value) -> str:
    if is_dequantized(value):
        return "its weight is already quantized"
    if (tensor := value.const_value) is None:
        return "it has no constant weight"
    if tensor.dtype != ir.DataType.FLOAT:
        return f"its weight is {tensor.dtype.numpy()}, not float32"
    if not tensor.size or not len(tensor.shape):
        return "its weight is empty"
    return "" if np.isfinite(magnitude(tensor)) else "its weight holds infinities or NaN"


def unusable_bias(op: Op) -> str:
    bias = constant_of(op.bias)
    if op.bias is not None and (bias is None or not is_channel_bias(op, bias)):
        return "its bias is not one finite constant for each channel"
    return ""


def is_channel_bias(op: Op, bias: Array) -> bool:
    return bias.shape == (op.weight().shape[op.axis],) and bool(np.isfinite(bias).all())


def no_weightless_kernel(op: Op) -> str:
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
    if op.op_type == "HardSigmoid" and not view.attribute("alpha") > 0:
        return "its slope is not positive"
    return _no_integer_average(op.node) if op.op_type == "AveragePool" else ""


def _no_integer_average(node: ir.Node) -> str:
    if any(dilation != 1 for dilation in node.attributes.get_ints("dilations", ())):
        return "the integer kernel does not take dilations"
    if node.attributes.get_int("ceil_mode") and node.attributes.get_int("count_include_pad"):
        return "the integer kernel miscounts windows that overhang the padding"
    return ""
