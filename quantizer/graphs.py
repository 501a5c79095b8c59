"""Small helpers on onnx-ir graphs, shared by the stages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]


def feed_bytes(feed: Feed) -> int:
    """A sequence input is a list of arrays."""
    parts = (value if isinstance(value, list) else [value] for value in feed.values())
    return sum(np.asarray(array).nbytes for arrays in parts for array in arrays)


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def constant_of(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """The node that reads `value`, if it reads it once and nothing else can see it."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if node.graph is value.graph or is_constant(value) else None


def all_nodes(model: ir.Model) -> list[ir.Node]:
    """Every node: those of the main graph first, then those of each subgraph."""
    return [node for graph in model.graphs() for node in graph]


def all_values(model: ir.Model) -> list[ir.Value]:
    values: list[ir.Value] = []
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
        values += [output for node in graph for output in node.outputs]
    return values


class Namer:
    """Hands out names that are not taken yet, the same ones on every run."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    @classmethod
    def of(cls, model: ir.Model) -> "Namer":
        return cls([*map(name_of, all_nodes(model)), *map(name_of, all_values(model))])

    def __call__(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name


def add_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    tensor = ir.Tensor(np.asarray(array, order="C"), name=name)
    value = ir.Value(
        name=name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor
    )
    graph.register_initializer(value)
    return value
