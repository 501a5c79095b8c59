"""Cuts a graph into consecutive parts, so that the tensors fetched from each fit in a budget.

The runtime holds every output until a run ends. Parts hand on only what later ones read, and each
has its own weights, so nothing is computed or stored twice.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from ..graph.basics import Feed, is_constant, name_of, reads_of
from ..graph.shapes import infer_shapes


@dataclass(frozen=True)
class Segment:
    """`fetched` are the tensors asked for; `handed_on` are all that later parts still need."""

    model: ir.Model
    fetched: list[str]
    handed_on: set[str]


def find_cuts(model: ir.Model, sizes: Mapping[str, int], budget: int) -> list[int]:
    """After how many nodes each part ends. The last ends with the last tensor of `sizes`."""
    last_use = _last_uses(model.graph)
    cuts, held, end, untyped_until = [], 0, 0, 0
    for index, node in enumerate(model.graph):
        size = sum(sizes.get(name_of(value), 0) for value in node.outputs)
        if held and size and held + size > budget and untyped_until < index:
            cuts.append(index)
            held = 0
        held, end = held + size, index + 1 if size else end
        untyped_until = max(untyped_until, _untyped_until(node, last_use))
    return [*cuts, end] if end else []


def even_cuts(model: ir.Model, parts: int) -> list[int]:
    """Into at most so many parts of about as many nodes, each ending where little is handed on."""
    last_use, count = _last_uses(model.graph), len(model.graph)
    crossing = np.zeros(count + 1)
    for index, node in enumerate(model.graph):
        for value in node.outputs:
            crossing[index + 1 : last_use[value] + 1] += _width(value)
    edges = [math.ceil(count * (part + 0.5) / parts) for part in range(parts)]
    cuts = [
        min(range(start, end), key=lambda at: (crossing[at], abs(2 * at - start - end + 1)))
        for start, end in pairwise(edges)
        if start < end
    ]
    return [*(at for at in cuts if crossing[at] < math.inf), count]


def _width(value: ir.Value) -> float:
    """By its known axes. No cut may cross a tensor without a type."""
    if not isinstance(value.type, ir.TensorType):
        return math.inf
    return math.prod(size for size in value.shape or () if isinstance(size, int) and size > 0)


def _untyped_until(node: ir.Node, last_use: dict[ir.Value, int]) -> int:
    """A part's inputs need types, so no cut may cross a tensor that has none."""
    return max(
        (last_use[v] for v in node.outputs if not isinstance(v.type, ir.TensorType)), default=0
    )


def tensor_sizes(model: ir.Model, tensors: Sequence[str], feed: Feed) -> dict[str, int]:
    """Bytes for this feed. A tensor whose shape cannot be inferred counts as the largest so far."""
    model, wanted = model.clone(), set(tensors)
    for value in model.graph.inputs:
        if isinstance(array := feed.get(name_of(value)), np.ndarray):
            value.shape = ir.Shape(array.shape)
    infer_shapes(model)
    sizes, largest = {}, 1
    for value in (*model.graph.inputs, *(v for node in model.graph for v in node.outputs)):
        known = value.shape is not None and value.shape.is_static()
        size = 4 * math.prod(value.shape.numpy()) if known and value.shape is not None else largest
        largest = max(largest, size)
        if value.name in wanted:
            sizes[name_of(value)] = max(size, 1)
    return sizes


def _last_uses(graph: ir.Graph) -> dict[ir.Value, int]:
    uses = {value: index for index, node in enumerate(graph) for value in reads_of(node)}
    return defaultdict(int, uses)


def cut(model: ir.Model, tensors: Sequence[str], cuts: Sequence[int]) -> Iterator[Segment]:
    nodes, wanted = list(model.graph)[: cuts[-1] if cuts else 0], set(tensors)
    last_use = {value: index for index, node in enumerate(nodes) for value in reads_of(node)}
    live: set[ir.Value] = set(model.graph.inputs)
    for start, end in zip([0, *cuts], cuts, strict=False):
        part = nodes[start:end]
        made = [value for node in part for value in node.outputs]
        read = dict.fromkeys(value for node in part for value in reads_of(node))
        inputs = [value for value in read if value in live]
        live = {value for value in (*live, *made) if last_use.get(value, -1) >= end}
        graph = ir.GraphView(
            inputs,
            [value for value in made if value in live or value.name in wanted],
            nodes=part,
            initializers=[value for value in read if is_constant(value)],
            opset_imports=dict(model.opset_imports),
            name="segment",
        ).clone()
        for value in graph.inputs:
            # The feeds were checked already. A Scan needs the rank.
            value.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
        fetched = [name_of(value) for value in made if value.name in wanted]
        yield Segment(
            ir.Model(graph, ir_version=model.ir_version), fetched, set(map(name_of, live))
        )
