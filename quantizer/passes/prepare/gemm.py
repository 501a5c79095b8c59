"""Folds a Gemm's alpha and beta into its constants, and makes its bias a vector if it can."""

import numpy as np
import onnx_ir as ir

from ...graph.basics import all_nodes, constant_of, input_at, is_dequantized, is_op
from ...graph.edits import Editor


def simplify_gemms(model: ir.Model) -> None:
    editor = Editor(model)
    for node in all_nodes(model):
        if is_op(node, "Gemm") and not is_dequantized(input_at(node, 1)):
            _simplify(node, editor)


def _simplify(node: ir.Node, editor: Editor) -> None:
    if input_at(node, 2) is None:
        node.attributes.pop("beta", None)
    for index, name in ((1, "alpha"), (2, "beta")):
        array, factor = constant_of(input_at(node, index)), node.attributes.get_float(name, 1.0)
        if array is not None and array.dtype.kind == "f":
            node.attributes.pop(name, None)
            if factor != 1:
                scaled = array * factor if factor else np.zeros_like(array)
                editor.set_parameter(node, index, np.asarray(scaled, array.dtype))
    weight, bias = constant_of(input_at(node, 1)), constant_of(input_at(node, 2))
    if weight is not None and bias is not None and weight.ndim == 2:
        columns = weight.shape[0 if node.attributes.get_int("transB", 0) else 1]
        if bias.shape != (columns,) and (bias.size == 1 or bias.shape == (1, columns)):
            editor.set_parameter(node, 2, np.broadcast_to(bias.ravel(), columns).copy())
