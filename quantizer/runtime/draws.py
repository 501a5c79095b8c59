"""Gives two versions of a model the same random numbers, so that only their error differs.

Each random op reads a fixed table, from a place that the extra input `DRAW` moves.
"""

import numpy as np
import onnx_ir as ir

from ..graph.basics import Feed, all_nodes, constant_of, input_at, is_op, is_read
from ..graph.edits import Editor, remove_node, take_over

DRAW = "quantizer.draw"
_TABLE, _JUMP = 65521, 40499  # a prime, which no tensor's axes repeat with; and 0.618 of it
_SOURCES = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
_FIRST_OPSET = 11  # with Range


def draws_numbers(model: ir.Model) -> bool:
    return model.opset_imports.get("", 0) >= _FIRST_OPSET and any(map(_draws, all_nodes(model)))


def draw_for(call: int) -> Feed:
    return {DRAW: np.array(call * _JUMP % _TABLE)}


def with_fixed_draws(model: ir.Model) -> ir.Model:
    """Return a copy whose random ops read a fixed table, or the model itself if it has none."""
    if not draws_numbers(model):
        return model
    model = model.clone()
    editor = Editor(model)
    start = editor.constant(DRAW, np.zeros((), np.int64))
    model.graph.inputs.append(start)
    for number, node in enumerate(filter(_draws, all_nodes(model))):
        _replace(node, editor, start, np.random.default_rng(number), model.opset_imports[""])
    return model


def _draws(node: ir.Node) -> bool:
    if not is_op(node, "Dropout"):
        return is_op(node, *_SOURCES)
    training = constant_of(input_at(node, 2))
    trains = training is not None and bool(training.any())
    return trains and not any(map(is_read, node.outputs[1:]))


def _replace(
    node: ir.Node, editor: Editor, start: ir.Value, rng: np.random.Generator, opset: int
) -> None:
    def op(op_type: str, *inputs: ir.Value | None, **attributes: object) -> ir.Value:
        return editor.before(node, op_type, inputs, **attributes)

    def constant(values: object, dtype: type = np.int64) -> ir.Value:
        return editor.constant(DRAW, np.array(values, dtype))

    like, get = input_at(node, 0), node.attributes.get_float
    if node.op_type.startswith("RandomNormal"):
        table = rng.normal(get("mean", 0.0), get("scale", 1.0), _TABLE)
    else:
        table = rng.uniform(get("low", 0.0), get("high", 1.0), _TABLE)
    shape = constant(node.attributes.get_ints("shape")) if like is None else op("Shape", like)
    places = op("Range", constant(0), op("ReduceProd", shape, keepdims=0), constant(1))
    places = op("Mod", op("Add", places, start), constant(_TABLE))
    values = op("Gather", constant(table, np.float32), places)
    values = op("Reshape", values, shape, **({"allowzero": 1} if opset >= 14 else {}))
    dtype = node.attributes.get_int("dtype") or (like and like.dtype) or ir.DataType.FLOAT
    if node.op_type == "Bernoulli":
        values = op("Less", values, op("Cast", like, to=ir.DataType.FLOAT))
    elif node.op_type == "Dropout":
        ratio = op("Cast", input_at(node, 1) or constant(0.5, np.float32), to=ir.DataType.FLOAT)
        kept = op("Cast", op("GreaterOrEqual", values, ratio), to=ir.DataType.FLOAT)
        values = op("Div", kept, op("Sub", constant(1, np.float32), ratio))
    values = op("Cast", values, to=int(dtype))
    take_over(op("Mul", like, values) if node.op_type == "Dropout" else values, node.outputs[0])
    remove_node(node)
