"""Rewrites the ops that would load at the opset that a model moves to, but mean something else."""

import numpy as np
import onnx_ir as ir

from ...graph.basics import all_nodes, input_at, is_op, name_of
from ...graph.edits import Editor, remove_node, take_over
from ...graph.schemas import OLDEST_OPSET

_CHANGED_AT = 29  # HammingWindow's coefficients, and the ranks that Gemm takes
# Rounding (x + 0.5) / scale in one way is rounding a half less in the other.
_AS_HALF_PIXEL = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def respell_changed_ops(model: ir.Model) -> bool:
    """Returns whether every such op has an equivalent."""
    opset, editor, can_move = model.opset_imports[""], Editor(model), True
    for node in all_nodes(model):
        if opset >= _CHANGED_AT and is_op(node, "HammingWindow"):
            _replace(node, _hamming_window(node, editor))
        elif opset >= _CHANGED_AT and is_op(node, "Gemm") and _rank(node.inputs[0]) != 2:
            if (product := _gemm_of_any_rank(node, editor)) is not None:
                _replace(node, product)
        elif opset < OLDEST_OPSET and is_op(node, "Resize"):
            can_move &= _move_to_half_pixel(node)
    return can_move


def _replace(node: ir.Node, heir: ir.Value) -> None:
    take_over(heir, node.outputs[0])
    remove_node(node)


def _rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _number(node: ir.Node, editor: Editor, value: float, like: ir.Value) -> ir.Value:
    constant = editor.constant(f"{name_of(node)}_factor", np.array(value))
    return editor.before(node, "CastLike", [constant, like])


def _hamming_window(node: ir.Node, editor: Editor) -> ir.Value:
    """alpha - beta cos = (alpha - beta) + 2 beta Hann."""
    get = node.attributes
    alpha, beta = get.get_float("alpha", 0.54), get.get_float("beta", 0.46)
    y = editor.before(node, "HannWindow", node.inputs, periodic=get.get_int("periodic", 1))
    for op_type, number in (("Mul", 2 * beta), ("Add", alpha - beta)):
        y = editor.before(node, op_type, [y, _number(node, editor, number, y)])
    return editor.before(node, "Cast", [y], to=get.get_int("output_datatype", 1))


def _gemm_of_any_rank(node: ir.Node, editor: Editor) -> ir.Value | None:
    a, b, c = (input_at(node, i) for i in range(3))
    get, rank = node.attributes, _rank(a)

    def scaled(value: ir.Value, name: str) -> ir.Value:
        if (factor := get.get_float(name, 1.0)) == 1:
            return value
        return editor.before(node, "Mul", [value, _number(node, editor, factor, value)])

    if get.get_int("transA") and rank != 1:
        if rank is None:
            return None
        a = editor.before(node, "Transpose", [a], perm=[*range(rank - 2), rank - 1, rank - 2])
    b = editor.before(node, "Transpose", [b], perm=[1, 0]) if get.get_int("transB") else b
    assert b is not None
    y = editor.before(node, "MatMul", [a, scaled(b, "alpha")])
    if c is None or get.get_float("beta") == 0:
        return y
    return editor.before(node, "Add", [y, scaled(c, "beta")])


def _move_to_half_pixel(node: ir.Node) -> bool:
    """Opset 13 has no `tf_half_pixel_for_nn`."""
    get = node.attributes.get_string
    if get("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return True
    rounding = _AS_HALF_PIXEL.get(get("nearest_mode", "round_prefer_floor"))
    if rounding is None or get("mode", "nearest") != "nearest":
        return False
    for name, text in (
        ("coordinate_transformation_mode", "half_pixel"),
        ("nearest_mode", rounding),
    ):
        node.attributes[name] = ir.AttrString(name, text)
    return True
