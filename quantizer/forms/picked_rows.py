"""Multiplies only the rows that a mask picks from a product, such as the keys that are no padding.

The rows are picked from the quantized input, which is smaller, and which sibling products share.
"""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from ..graph.basics import constant_of, is_constant, is_op, name_of, sole_consumer
from ..graph.edits import replace_node
from .builder import ROW_WISE, Builder


def pick_rows_first(b: Builder) -> None:
    """Move each Gather of masked rows ahead of the integer product that it reads."""
    b.graph = b.model.graph
    for gather in list(filter(_is_masked_gather, b.model.graph)):
        before = _data(gather).producer()
        moves = [before, gather] if before and _repeats_rows(before) else [gather]
        rows, axis = _data(moves[0]), gather.attributes.get_int("axis", 0)
        if _is_row_wise(rows) and 0 <= axis < len(rows.shape or ()) - 1:
            _compute_after(b, rows, moves)
            replace_node(gather, rows)


def _data(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _is_masked_gather(node: ir.Node) -> bool:
    """Tell whether the node is a Gather at a NonZero's positions, which takes none twice."""
    positions = node.inputs[1] if is_op(node, "Gather") else None
    maker = None if positions is None else positions.producer()
    sources = maker.predecessors() if maker and is_op(maker, "Squeeze") else ()
    return any(is_op(source, "NonZero") for source in sources)


def _repeats_rows(node: ir.Node) -> bool:
    """Tell whether the node is an Expand with one reader, which leaves the last axis alone."""
    target = node.inputs[1] if is_op(node, "Expand") and sole_consumer(node.outputs[0]) else None
    maker = None if target is None else target.producer()
    last = constant_of(maker.inputs[-1]) if maker and is_op(maker, "Concat") else None
    return last is not None and last[-1:].tolist() == [1]


def _is_row_wise(value: ir.Value) -> bool:
    return bool(value.meta.get(ROW_WISE)) and sole_consumer(value) is not None


def _compute_after(b: Builder, rows: ir.Value, moves: Sequence[ir.Node]) -> None:
    """Apply the `moves` to what `rows` is computed from, and compute it where the last one is."""
    node = rows.producer()
    assert node is not None
    for index, x in enumerate(node.inputs):
        if x is not None and _is_row_wise(x):
            _compute_after(b, x, moves)
        elif x is not None and not is_constant(x):
            node.replace_input_with(index, _moved(b, x, moves))
    b.model.graph.remove(node)
    moves[-1].prepend([*b.take(), node])
    rows.shape = None


def _moved(b: Builder, x: ir.Value, moves: Sequence[ir.Node]) -> ir.Value:
    for move in moves:
        b.scope = name_of(move)
        make = partial(b.op, move.op_type, x, move.inputs[1], **move.attributes)
        x = b.once((move.op_type, x, move.inputs[1], move.attributes.get_int("axis")), make)
    return x
