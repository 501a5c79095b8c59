"""Finds a model's discrete results, such as an ArgMax, to judge them by the scores behind them.

Past one, both models get the float model's decision, so that their shapes and positions agree.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..graph.basics import is_op, is_read, name_of, reads_of, subgraphs_of
from ..graph.edits import Editor

_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_DECIDING = (
    *("ArgMax", "ArgMin", "Hardmax", "Multinomial", "NonMaxSuppression", "NonZero", "TopK"),
    *_COMPARING,
    *("Ceil", "Floor", "Round", "Sign"),
)
_STEERED = ("Compress", "If", "Loop", "NonZero", "Range")


@dataclass(frozen=True)
class Decision:
    """Names a node with a discrete result, and the positions of its scores and its result."""

    node: str
    scores: tuple[int, ...]
    result: int
    outputs: frozenset[str]  # those of the model that follow from such results alone

    def score_name(self, index: int) -> str:
        return f"{self.node}:scores{index}"

    @property
    def result_name(self) -> str:
        return f"{self.node}:decision"


def find_decisions(model: ir.Model, layers: Container[str]) -> list[Decision]:
    """Find the decisions that `layers` can sway, and that give an output, index, size or branch.

    A comparison that only selects between values shows its error in those. So does one that finds
    the piece of a spline, and another model's piece would not even hold the point.
    """
    noisy: set[ir.Value] = set()
    decided: dict[ir.Value, frozenset[ir.Node]] = {}  # by which nodes
    found: dict[ir.Node, tuple[int, ...]] = {}
    steering: set[ir.Node] = set()
    meets: dict[ir.Node, set[str]] = defaultdict(set)  # the ops that join a result to other values
    for node in model.graph:
        read = list(reads_of(node))
        causes = frozenset[ir.Node]().union(*(decided.get(value, ()) for value in read))
        if is_op(node, *_STEERED):
            steering.update(*(decided.get(value, ()) for value in node.inputs[:2] if value))
        reads_noise = not noisy.isdisjoint(read) and not is_op(node, "Shape", "Size")
        if reads_noise or _holds_layer(node, layers):
            noisy.update(node.outputs)
            for cause in causes:
                meets[cause].add(node.op_type)
            if _decides(node):
                found[node] = tuple(i for i, value in enumerate(node.inputs) if value in noisy)
                noisy.discard(node.outputs[-1])
                decided[node.outputs[-1]] = causes | {node}
        elif causes:
            decided.update(dict.fromkeys(node.outputs, causes))
    pieces = {n for n in found if is_op(n, *_COMPARING) and meets[n] == {"GatherElements"}}
    for value, causes in decided.items():
        if value.is_graph_output():
            steering |= causes
        elif value.dtype is not None and value.dtype.is_integer():
            steering |= causes - pieces
    return [
        Decision(
            name_of(node),
            scores,
            len(node.outputs) - 1,
            frozenset(name_of(v) for v in model.graph.outputs if node in decided.get(v, ())),
        )
        for node, scores in found.items()
        if node in steering and is_read(node.outputs[-1])
    ]


def _holds_layer(node: ir.Node, layers: Container[str]) -> bool:
    inner = (each for graph in subgraphs_of(node) for each in graph.all_nodes())
    return any(name_of(each) in layers for each in (node, *inner))


def _decides(node: ir.Node) -> bool:
    if not is_op(node, "Cast"):
        return is_op(node, *_DECIDING)
    target, source = ir.DataType(node.attributes.get_int("to", 0)), node.inputs[0]
    from_floats = source is not None and (source.dtype is None or source.dtype.is_floating_point())
    return from_floats and (target.is_integer() or target == ir.DataType.BOOL)


def choice_of(node: ir.Node) -> tuple[int | None, int]:
    """Return the axis along which the node picks a score, if any, and -1 for the smallest."""
    if not is_op(node, "ArgMax", "ArgMin", "Hardmax", "TopK"):
        return None, 1
    axis = node.attributes.get_int("axis", 0 if node.op_type.startswith("Arg") else -1)
    return axis, 1 if node.attributes.get_int("largest", node.op_type != "ArgMin") else -1


def with_decisions_shown(model: ir.Model, decisions: Sequence[Decision]) -> ir.Model:
    """Return a copy of the float model, which also gives the scores and the results."""
    if not decisions:
        return model
    model, editor, nodes = _with_scores_shown(model, decisions)
    for decision in decisions:
        editor.expose(nodes[decision.node].outputs[decision.result], decision.result_name)
    return model


def with_decisions_given(
    model: ir.Model, decisions: Sequence[Decision], example: Mapping[str, Any]
) -> ir.Model:
    """Return a copy that gives the scores, and takes the results as inputs typed by `example`."""
    if not decisions:
        return model
    model, _, nodes = _with_scores_shown(model, decisions)
    for decision in decisions:
        dtype = ir.DataType.from_numpy(example[decision.result_name].dtype)
        given = ir.val(decision.result_name, dtype)
        model.graph.inputs.append(given)
        for reader, index in nodes[decision.node].outputs[decision.result].uses():
            reader.replace_input_with(index, given)
    return model


def _with_scores_shown(
    model: ir.Model, decisions: Sequence[Decision]
) -> tuple[ir.Model, Editor, dict[str, ir.Node]]:
    model = model.clone()
    editor, nodes = Editor(model), {name_of(node): node for node in model.graph}
    for decision in decisions:
        for index in decision.scores:
            scores = nodes[decision.node].inputs[index]
            assert scores is not None
            editor.expose(scores, decision.score_name(index))
    return model, editor, nodes
