"""Tells which way each call goes at the Ifs of the main graph."""

from collections.abc import Callable
from functools import cached_property

import onnx_ir as ir

from ..graph.basics import Feed, is_constant, is_op, name_of, subgraphs_of
from ..graph.dead_code import remove_dead_code
from ..graph.edits import Editor
from .sessions import Session, run

# Exporters wrap these in an If on a shape. Either way, the values are the same.
_MOVES = ("Cast", "Constant", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze")


class Branches:
    """Gives the condition of each If for a feed, by running only what those depend on."""

    def __init__(self, model: ir.Model, open_model: Callable[[ir.Model, int], Session]) -> None:
        self._model, self._open = model, open_model
        self._taken = {node: set[bool]() for node in model.graph if _is_fork(node)}

    def __call__(self, feed: Feed) -> tuple[bool, ...]:
        if not self._taken:
            return ()
        ways = tuple(bool(condition.item()) for condition in run(self._session, feed))
        for taken, way in zip(self._taken.values(), ways, strict=True):
            taken.add(way)
        return ways

    def one_sided(self) -> tuple[str, ...]:
        """Return the Ifs at which every call went the same way."""
        return tuple(name_of(node) for node, taken in self._taken.items() if len(taken) == 1)

    @cached_property
    def _session(self) -> Session:
        model = self._model.clone()
        editor, forks = Editor(model), [node for node in model.graph if _is_fork(node)]
        model.graph.outputs.clear()
        for node in forks:
            assert node.inputs[0] is not None
            editor.expose(node.inputs[0], editor.name("condition"))
        remove_dead_code(model)
        return self._open(model, 1)


def _is_fork(node: ir.Node) -> bool:
    if not is_op(node, "If") or is_constant(node.inputs[0]):
        return False
    inner = [each for graph in subgraphs_of(node) for each in graph]
    if all(each.op_type == "MultiHeadAttention" for each in inner):  # with and without a blank mask
        return False
    data = {each.inputs[0] for each in inner if each.inputs}
    sources = [value for value in data if value is not None and value.graph is node.graph]
    return len(sources) > 1 or not all(is_op(each, *_MOVES) for each in inner)
