"""Zeroes the padding that an LSTM or GRU is fed: x  ->  Where(step < lengths, x, 0).

The float op never reads past a sequence's length, but an integer one takes its scale from all of x.
"""

import numpy as np
import onnx_ir as ir

from ..graph.basics import all_nodes, input_at, is_constant, is_op, upstream
from ..graph.edits import Editor
from ..graph.schemas import OLDEST_OPSET
from .step import Pass, Step

_LENGTHS = 4  # among the op's inputs


def _zero_padding(model: ir.Model, step: Step) -> None:
    if model.opset_imports[""] < OLDEST_OPSET:
        return
    editor = Editor(model)
    for node in all_nodes(model):
        if is_op(node, "LSTM", "GRU") and _reads_padding(node):
            _mask_input(node, editor)


def _reads_padding(node: ir.Node) -> bool:
    x, weight, lengths = node.inputs[0], node.inputs[1], input_at(node, _LENGTHS)
    if x is None or lengths is None or node.attributes.get_int("layout"):
        return False
    if weight is None or not is_constant(weight) or weight.dtype != ir.DataType.FLOAT:
        return False
    source = x.producer()
    if source is not None and is_op(source, "Gather") and is_constant(source.inputs[0]):
        return False  # a row of a table is no wilder for being padding
    # Exporters also fill in the full length, which they compute from the input's shape.
    makers = upstream([lengths], stop=("Shape",))
    read = [lengths, *(value for maker in makers for value in maker.inputs if value)]
    from_shapes = any(is_op(maker, "Shape") for v in read if (maker := v.producer()))
    return not from_shapes or any(value.is_graph_input() for value in read)


def _mask_input(node: ir.Node, editor: Editor) -> None:
    op, x, first = editor.writer(node, "ints"), node.inputs[0], editor.literal(node, "ints", 0)
    steps = op("Range", first, op("Gather", op("Shape", x), 0), 1)
    lengths = op("Cast", node.inputs[_LENGTHS], to=ir.DataType.INT64)
    real = op("Less", op("Unsqueeze", steps, [1, 2]), op("Unsqueeze", lengths, [1]))
    node.replace_input_with(0, op("Where", real, x, editor.literal(node, "zero", np.float32(0))))


ZERO_PADDING = Pass("zero_padding", "always", _zero_padding)
