"""Spells out the experimental ops that ONNX dropped after opset 9, which onnxruntime still runs."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ...graph.edits import Editor, Writer, replace_node

_END = np.iinfo(np.int64).max


def _times(op: Writer, node: ir.Node, x: ir.Value | None, attribute: str) -> ir.Value:
    return op("Mul", x, np.float32(node.attributes.get_float(attribute, 1.0)))


def _affine(op: Writer, node: ir.Node) -> ir.Value:
    shift = np.float32(node.attributes.get_float("beta", 0.0))
    return op("Add", _times(op, node, node.inputs[0], "alpha"), shift)


def _image_scaler(op: Writer, node: ir.Node) -> ir.Value:
    bias = np.array(node.attributes.get_floats("bias") or [0.0], np.float32)
    return op("Add", _times(op, node, node.inputs[0], "scale"), bias.reshape(-1, 1, 1))


def _scaled_activation(op: Writer, node: ir.Node) -> ir.Value:
    activation = "Tanh" if node.op_type == "ScaledTanh" else "Softplus"
    return _times(op, node, op(activation, _times(op, node, node.inputs[0], "beta")), "alpha")


def _crop(op: Writer, node: ir.Node) -> ir.Value:
    left, top, right, bottom = node.attributes.get_ints("border", (0, 0, 0, 0))
    size = node.attributes.get_ints("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or _END, -right or _END]
    return op("Slice", node.inputs[0], [top, left], ends, [2, 3])


def _normalization(op: Writer, node: ir.Node) -> ir.Value:
    axes = [0, 1, 2, 3] if node.attributes.get_int("across_channels") else [0, 2, 3]
    if node.attributes.get_int("normalize_variance", 1):
        return op("MeanVarianceNormalization", node.inputs[0], axes=axes)
    return op("Sub", node.inputs[0], op("ReduceMean", node.inputs[0], axes=axes))


# Each op's last opset, and its spelling at opset 13.
_RETIRED: dict[str, tuple[int, Callable[[Writer, ir.Node], ir.Value]]] = {
    "Affine": (9, _affine),
    "Crop": (9, _crop),
    "ImageScaler": (9, _image_scaler),
    "MeanVarianceNormalization": (8, _normalization),
    "ParametricSoftplus": (9, _scaled_activation),
    "ScaledTanh": (9, _scaled_activation),
}


def is_retired(node: ir.Node, opset: int) -> bool:
    if node.op_type not in _RETIRED or opset > _RETIRED[node.op_type][0]:
        return False
    # A malformed node stays, for the runtime to refuse by name.
    lengths = (node.attributes.get("border"), 4), (node.attributes.get("scale"), 2)
    if node.op_type == "Crop" and any(a and np.size(a.value) != n for a, n in lengths):
        return False
    return len(node.inputs) == len(node.outputs) == 1 and node.inputs[0] is not None


def spell_out(node: ir.Node, editor: Editor) -> None:
    """Replace a retired op with standard ones."""
    replace_node(node, _RETIRED[node.op_type][1](editor.writer(node), node))
