"""Rewrites the ops that would load at the opset that a model moves to, but mean something else."""

import numpy as np
import onnx_ir as ir

from ...graph.basics import all_nodes, input_at, is_op
from ...graph.edits import Editor, Writer, replace_node, set_attributes
from ...graph.schemas import OLDEST_OPSET

_CHANGED_AT = 29  # HammingWindow's coefficients, and the ranks that Gemm takes
# Rounding (x + 0.5) / scale in one way is rounding a half less in the other.
_AS_HALF_PIXEL = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def respell_changed_ops(model: ir.Model) -> bool:
    """Rewrite each such op, and return whether all of them have an equivalent."""
    opset, editor, can_move = model.opset_imports[""], Editor(model), True
    for node in all_nodes(model):
        if opset >= _CHANGED_AT and is_op(node, "HammingWindow"):
            replace_node(node, _hamming_window(editor.writer(node, "factor"), node))
        elif opset >= _CHANGED_AT and is_op(node, "Gemm"):
            if product := _gemm_of_any_rank(editor.writer(node, "factor"), node):
                replace_node(node, product)
        elif opset < OLDEST_OPSET and is_op(node, "Resize"):
            can_move &= _move_to_half_pixel(node)
    return can_move


def _hamming_window(op: Writer, node: ir.Node) -> ir.Value:
    """Write the window as alpha - beta cos = (alpha - beta) + 2 beta Hann."""
    get = node.attributes
    alpha, beta = get.get_float("alpha", 0.54), get.get_float("beta", 0.46)
    y = op("HannWindow", *node.inputs, periodic=get.get_int("periodic", 1))
    y = op("Mul", y, op("CastLike", np.array(2 * beta), y))
    y = op("Add", y, op("CastLike", np.array(alpha - beta), y))
    return op("Cast", y, to=get.get_int("output_datatype", 1))


def _gemm_of_any_rank(op: Writer, node: ir.Node) -> ir.Value | None:
    """Write a Gemm as a MatMul, unless its input is a matrix or cannot be transposed."""
    a, b, c = (input_at(node, i) for i in range(3))
    get, rank = node.attributes, None if a is None or a.shape is None else len(a.shape)
    if rank == 2 or (rank is None and get.get_int("transA")):
        return None

    def scaled(value: ir.Value | None, name: str) -> ir.Value | None:
        factor = get.get_float(name, 1.0)
        return value if factor == 1 else op("Mul", value, op("CastLike", np.array(factor), value))

    if get.get_int("transA") and rank is not None and rank != 1:
        a = op("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    b = op("Transpose", b, perm=[1, 0]) if get.get_int("transB") else b
    y = op("MatMul", a, scaled(b, "alpha"))
    return y if c is None or get.get_float("beta") == 0 else op("Add", y, scaled(c, "beta"))


def _move_to_half_pixel(node: ir.Node) -> bool:
    """Replace `tf_half_pixel_for_nn`, which opset 13 lacks, and return whether that worked."""
    get = node.attributes.get_string
    if get("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return True
    rounding = _AS_HALF_PIXEL.get(get("nearest_mode", "round_prefer_floor"))
    if rounding is None or get("mode", "nearest") != "nearest":
        return False
    set_attributes(node, coordinate_transformation_mode="half_pixel", nearest_mode=rounding)
    return True
