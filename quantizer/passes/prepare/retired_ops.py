"""Spells out the experimental ops that ONNX dropped after opset 9, which onnxruntime still runs."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ...graph.basics import name_of
from ...graph.edits import Editor, remove_node, take_over

_END = np.iinfo(np.int64).max


class _Speller:
    """Writes standard ops in front of one retired node."""

    def __init__(self, node: ir.Node, editor: Editor) -> None:
        self.node, self.editor, self.attributes = node, editor, node.attributes

    def op(self, op_type: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        return self.editor.before(self.node, op_type, inputs, **attributes)

    def constant(self, values: object, dtype: type = np.float32) -> ir.Value:
        return self.editor.constant(f"{name_of(self.node)}_constant", np.array(values, dtype))

    def times(self, x: ir.Value, attribute: str) -> ir.Value:
        return self.op("Mul", x, self.constant(self.attributes.get_float(attribute, 1.0)))


def _affine(s: _Speller, x: ir.Value) -> ir.Value:
    return s.op("Add", s.times(x, "alpha"), s.constant(s.attributes.get_float("beta", 0.0)))


def _image_scaler(s: _Speller, x: ir.Value) -> ir.Value:
    bias = np.reshape(s.attributes.get_floats("bias") or [0.0], (-1, 1, 1))
    return s.op("Add", s.times(x, "scale"), s.constant(bias))


def _scaled_tanh(s: _Speller, x: ir.Value) -> ir.Value:
    return s.times(s.op("Tanh", s.times(x, "beta")), "alpha")


def _parametric_softplus(s: _Speller, x: ir.Value) -> ir.Value:
    return s.times(s.op("Softplus", s.times(x, "beta")), "alpha")


def _crop(s: _Speller, x: ir.Value) -> ir.Value:
    left, top, right, bottom = s.attributes.get_ints("border", (0, 0, 0, 0))
    size = s.attributes.get_ints("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or _END, -right or _END]
    return s.op("Slice", x, *(s.constant(v, np.int64) for v in ([top, left], ends, [2, 3])))


def _normalization(s: _Speller, x: ir.Value) -> ir.Value:
    axes = [0, 1, 2, 3] if s.attributes.get_int("across_channels") else [0, 2, 3]
    if s.attributes.get_int("normalize_variance", 1):
        return s.op("MeanVarianceNormalization", x, axes=axes)
    return s.op("Sub", x, s.op("ReduceMean", x, axes=axes))


# Each op's last opset, and its spelling at opset 13.
_RETIRED: dict[str, tuple[int, Callable[[_Speller, ir.Value], ir.Value]]] = {
    "Affine": (9, _affine),
    "Crop": (9, _crop),
    "ImageScaler": (9, _image_scaler),
    "MeanVarianceNormalization": (8, _normalization),
    "ParametricSoftplus": (9, _parametric_softplus),
    "ScaledTanh": (9, _scaled_tanh),
}


def is_retired(node: ir.Node, opset: int) -> bool:
    if node.op_type not in _RETIRED or opset > _RETIRED[node.op_type][0]:
        return False
    # A malformed node stays, for the runtime to refuse by name.
    border, size = (node.attributes.get(name) for name in ("border", "scale"))
    if node.op_type == "Crop" and any(
        a and np.size(a.value) != n for a, n in ((border, 4), (size, 2))
    ):
        return False
    return len(node.inputs) == len(node.outputs) == 1 and node.inputs[0] is not None


def spell_out(node: ir.Node, editor: Editor) -> None:
    assert node.inputs[0] is not None
    result = _RETIRED[node.op_type][1](_Speller(node, editor), node.inputs[0])
    take_over(result, node.outputs[0])
    remove_node(node)
