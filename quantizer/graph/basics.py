"""Holds the small helpers on onnx-ir graphs that the stages share."""

import hashlib
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

MICROSOFT = "com.microsoft"  # the domain of onnxruntime's own ops
_LONGEST_NAME = 56
DEFAULT = "default"  # the key under which an input holds its default value


def feed_bytes(feed: Feed) -> int:
    """Return the bytes of a feed's arrays, those in sequence inputs included."""
    parts = (value if isinstance(value, list) else [value] for value in feed.values())
    return sum(np.asarray(array).nbytes for arrays in parts for array in arrays)


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def constant_of(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """Return the node that reads `value`, if it reads it once and nothing else can see it."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if node.graph is value.graph or is_constant(value) else None


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    """Return a graph and all that are nested in it, several times as fast as onnx-ir does."""
    inner = (each for node in graph if node.attributes for each in subgraphs_of(node))
    return [graph, *(nested for each in inner for nested in all_graphs(each))]


def all_nodes(model: ir.Model) -> list[ir.Node]:
    """Return every node: those of the main graph first, then those of each subgraph."""
    return [node for graph in all_graphs(model.graph) for node in graph]


def all_values(model: ir.Model) -> list[ir.Value]:
    values: list[ir.Value] = []
    for graph in all_graphs(model.graph):
        values += [*graph.inputs, *graph.initializers.values()]
        values += [output for node in graph for output in node.outputs]
    return values


def sort_nodes(model: ir.Model) -> None:
    """Sort the nodes topologically. A file may list them in any order, which cloning refuses."""
    for root in _roots(model):
        root.sort()


def _roots(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def sorted_copy(model: ir.Model) -> ir.Model:
    orders = {graph: list(graph) for root in _roots(model) for graph in (root, *root.subgraphs())}
    sort_nodes(model)
    copy = model.clone()
    for graph, nodes in orders.items():  # the names that preparing gives depend on the order
        graph.extend(nodes)
    return copy


def weight_bytes(model: ir.Model) -> int:
    values = (value for graph in all_graphs(model.graph) for value in graph.initializers.values())
    return sum(value.const_value.nbytes for value in values if value.const_value is not None)


class Namer:
    """Hands out names that are not taken yet, the same ones on every run."""

    def __init__(self, taken: Iterable[str], short: bool = False) -> None:
        """With `short`, a name keeps only the end of a long hint, which says the most."""
        self._taken, self._start = set(taken), -_LONGEST_NAME if short else 0
        self._counts: dict[str, int] = {}

    @classmethod
    def of(cls, model: ir.Model, short: bool = False) -> "Namer":
        return cls([*map(name_of, all_nodes(model)), *map(name_of, all_values(model))], short)

    def __call__(self, hint: str) -> str:
        name = hint = hint[self._start :]
        while name in self._taken:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name


def add_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    return add_tensor(graph, name, ir.Tensor(np.asarray(array, order="C"), name=name))


def add_tensor(graph: ir.Graph, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    shape = ir.Shape(tensor.shape.numpy())
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def is_op(node: ir.Node, *op_types: str) -> bool:
    return node.domain == "" and node.op_type in op_types


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def is_computed(node: ir.Node, index: int) -> bool:
    """Return whether an optional input is given, and is not a constant."""
    value = input_at(node, index)
    return value is not None and value.const_value is None


def is_read(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for attribute in node.attributes.data.values():  # the dict is faster than its wrapper
        if attribute.type == ir.AttributeType.GRAPH:
            graphs.append(attribute.as_graph())
        elif attribute.type == ir.AttributeType.GRAPHS:
            graphs += attribute.as_graphs()
    return graphs


def reads_of(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the values of the node's own graph that it or its subgraphs read."""
    inner = (each for graph in subgraphs_of(node) for each in graph.all_nodes())
    for reader in (node, *inner):
        yield from (v for v in reader.inputs if v is not None and v.graph is node.graph)


def upstream(values: Iterable[ir.Value], stop: Container[str] = ()) -> set[ir.Node]:
    """Return the nodes that the values depend on, in subgraphs too, up to op types in `stop`."""
    pending, found = list(values), set()
    while pending:
        node = pending.pop().producer()
        if node is not None and node not in found and node.op_type not in stop:
            found.add(node)
            pending += [value for value in node.inputs if value is not None]
            pending += [value for graph in subgraphs_of(node) for value in graph.outputs]
    return found


def default_of(value: ir.Value) -> Array | None:
    """Return the value that an input takes if no feed gives it, or None."""
    default: Array | None = value.meta.get(DEFAULT)
    return default


def is_dequantized(value: ir.Value | None) -> bool:
    producer = None if value is None else value.producer()
    return producer is not None and producer.op_type == "DequantizeLinear"


def content_key(array: Array) -> Hashable:
    """Return a key that equal arrays share, and that does not hold on to their data."""
    data = np.ascontiguousarray(array)
    data = data.view(np.uint8) if data.dtype.kind == "V" else data  # bfloat16 makes no buffer
    return array.dtype, array.shape, hashlib.sha256(data.data).digest()
