"""LSTM(x, lengths)  ->  LSTM(Where(step < lengths, x, 0), lengths), and the same for a GRU.

The float op never reads past a sequence's length, but an integer one takes its scale from all of x.
"""

import numpy as np
import onnx_ir as ir

from ..graph.basics import all_nodes, input_at, is_constant, is_op, name_of, upstream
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
    read = [
        lengths,
        *(v for each in upstream([lengths], stop=("Shape",)) for v in each.inputs if v),
    ]
    from_shapes = any(is_op(maker, "Shape") for v in read if (maker := v.producer()))
    return not from_shapes or any(value.is_graph_input() for value in read)


def _mask_input(node: ir.Node, editor: Editor) -> None:
    def ints(values: object) -> ir.Value:
        return editor.constant(f"{name_of(node)}_ints", np.array(values, np.int64))

    def op(op_type: str, *inputs: ir.Value | None, **attributes: object) -> ir.Value:
        return editor.before(node, op_type, inputs, **attributes)

    x = node.inputs[0]
    steps = op("Range", ints(0), op("Gather", op("Shape", x), ints(0)), ints(1))
    lengths = op("Cast", node.inputs[_LENGTHS], to=ir.DataType.INT64)
    real = op("Less", op("Unsqueeze", steps, ints([1, 2])), op("Unsqueeze", lengths, ints([1])))
    zero = editor.constant(f"{name_of(node)}_zero", np.zeros((), np.float32))
    node.replace_input_with(0, op("Where", real, x, zero))


ZERO_PADDING = Pass("zero_padding", "always", _zero_padding)
