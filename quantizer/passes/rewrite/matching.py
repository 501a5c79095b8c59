"""Finds a pattern in a model, by walking back from each node that could be its last op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from ...graph.basics import Array, all_nodes, is_op, subgraphs_of
from ...graph.schemas import schema_of
from .rule import constant_value, is_constant_node

_COMMUTATIVE = ("Add", "Mul", "Min", "Max", "Sum", "Mean", "And", "Or", "Xor", "Equal")
# To these, a tensor of one element is the same as a scalar.
_BROADCASTING = (
    *_COMMUTATIVE,
    *("Sub", "Div", "Pow", "Mod", "Clip", "PRelu", "Where"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
_RELATIVE_TOLERANCE = 1e-6  # 1/6 has no exact decimal form

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Match:
    """A Match maps a pattern's names, and the positions of its nodes, to parts of the model."""

    nodes: dict[int, ir.Node] = field(default_factory=dict)
    values: dict[str, ir.Value] = field(default_factory=dict)
    attributes: dict[str, ir.Attr | None] = field(default_factory=dict)

    @property
    def last(self) -> ir.Node:
        return self.nodes[max(self.nodes)]


def find_matches(model: ir.Model, pattern: onnx.FunctionProto) -> list[Match]:
    """Return the matches in the order of the nodes, without any that overlaps an earlier one."""
    matcher = _Matcher(model, pattern)
    last = len(pattern.node) - 1
    op_type = pattern.node[last].op_type
    taken: set[ir.Node] = set()
    matches = []
    for node in (node for node in all_nodes(model) if node.op_type == op_type):
        for match in matcher.match_node(last, node, Match()):
            if taken.isdisjoint(match.nodes.values()) and _is_sealed(match, pattern):
                taken.update(match.nodes.values())
                matches.append(match)
                break
    return matches


class _Matcher:
    """A matcher's methods each yield every way to extend a partial match."""

    def __init__(self, model: ir.Model, pattern: onnx.FunctionProto) -> None:
        self._opsets = model.opset_imports
        self._nodes = list(pattern.node)
        self._producers = {name: i for i, n in enumerate(pattern.node) for name in n.output}
        self._constants = {
            n.output[0]: constant_value(n) for n in pattern.node if is_constant_node(n)
        }
        self._dtypes = {i.name: i.type.tensor_type.elem_type for i in pattern.value_info}

    def match_node(self, index: int, node: ir.Node, match: Match) -> Iterator[Match]:
        if index in match.nodes or node in match.nodes.values():
            if match.nodes.get(index) is node:
                yield match
            return
        wanted = self._nodes[index]
        names, inputs = _trimmed(wanted.input), _trimmed(node.inputs)
        if (node.domain, node.op_type, len(inputs)) != (wanted.domain, wanted.op_type, len(names)):
            return
        if len(node.outputs) < len(_trimmed(wanted.output)) or subgraphs_of(node):
            return
        attributes = self._bind_attributes(wanted, node, match)
        if attributes is None:
            return
        outputs = {name: v for name, v in zip(wanted.output, node.outputs, strict=False) if name}
        match = Match(match.nodes | {index: node}, match.values | outputs, attributes)
        yield from self._match_inputs(node, names, inputs, match)
        if is_op(node, *_COMMUTATIVE) and len(inputs) == 2 and inputs[0] is not inputs[1]:
            yield from self._match_inputs(node, names, inputs[::-1], match)

    def _match_inputs(
        self, node: ir.Node, names: list[str], inputs: list[ir.Value | None], match: Match
    ) -> Iterator[Match]:
        if not names:
            yield match
            return
        for extended in self._match_value(node, names[0], inputs[0], match):
            yield from self._match_inputs(node, names[1:], inputs[1:], extended)

    def _match_value(
        self, reader: ir.Node, name: str, value: ir.Value | None, match: Match
    ) -> Iterator[Match]:
        if not name or value is None:
            if not name and value is None:
                yield match
        elif name in self._constants:
            if _is_same_constant(self._constants[name], value, reader):
                yield match
        elif name in self._producers:
            producer = value.producer()
            if producer is not None and producer.graph is reader.graph:
                found = self.match_node(self._producers[name], producer, match)
                yield from (extended for extended in found if extended.values[name] is value)
        elif match.values.get(name, value) is value and (
            name not in self._dtypes or value.dtype == self._dtypes[name]
        ):
            yield replace(match, values=match.values | {name: value})

    def _bind_attributes(
        self, wanted: onnx.NodeProto, node: ir.Node, match: Match
    ) -> dict[str, ir.Attr | None] | None:
        """Return the attribute references bound so far, or None if `node` fails a condition."""
        if not wanted.attribute and not node.attributes:
            return match.attributes
        defaults = _defaults(node, self._opsets.get(node.domain, 1))
        bound = dict(match.attributes)
        for condition in wanted.attribute:
            actual = node.attributes.get(condition.name, defaults.get(condition.name))
            if condition.ref_attr_name:
                expected = bound.setdefault(condition.ref_attr_name, actual)
            else:
                expected = ir.serde.deserialize_attribute(condition)
            if not _is_same_attribute(expected, actual):
                return None
        # The replacement would lose an attribute that the pattern does not mention.
        others = set(node.attributes) - {condition.name for condition in wanted.attribute}
        if all(_is_same_attribute(defaults.get(name), node.attributes[name]) for name in others):
            return bound
        return None


def _is_sealed(match: Match, pattern: onnx.FunctionProto) -> bool:
    """Return whether only the pattern's outputs are read from outside the match."""
    nodes = set(match.nodes.values())
    if any(match.values[name].producer() in nodes for name in pattern.input):
        return False
    results = {match.values[name] for name in pattern.output}
    inner = (value for node in nodes for value in node.outputs if value not in results)
    return all(result.name for result in results) and not any(
        value.is_graph_output() or any(use.node not in nodes for use in value.uses())
        for value in inner
    )


def _is_same_constant(wanted: Array, value: ir.Value, reader: ir.Node) -> bool:
    tensor = value.const_value
    if tensor is None or tensor.size != wanted.size or tensor.dtype.numpy() != wanted.dtype:
        return False
    actual = tensor.numpy()
    if actual.shape != wanted.shape:
        others = (other for other in reader.inputs if other is not None and other is not value)
        rank = max((len(other.shape) for other in others if other.shape is not None), default=0)
        broadcasts = wanted.size == 1 and is_op(reader, *_BROADCASTING)
        if not broadcasts or rank < max(actual.ndim, wanted.ndim):
            return False
    return _are_equal(wanted.ravel(), actual.ravel())


def _is_same_attribute(first: ir.Attr | None, second: ir.Attr | None) -> bool:
    if first is None or second is None or first is second:
        return first is second
    return _are_equal(_as_array(first), _as_array(second))


def _as_array(attribute: ir.Attr) -> Array:
    is_tensor = attribute.type == ir.AttributeType.TENSOR
    return attribute.as_tensor().numpy() if is_tensor else np.asarray(attribute.value)


def _are_equal(first: Array, second: Array) -> bool:
    if first.shape == second.shape and first.dtype.kind == second.dtype.kind == "f":
        return np.allclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0)
    return np.array_equal(first, second)


def _defaults(node: ir.Node, opset: int) -> dict[str, ir.Attr]:
    schema = schema_of(node, opset)
    return {
        name: ir.serde.deserialize_attribute(attribute.default_value)
        for name, attribute in (schema.attributes.items() if schema else ())
        if attribute.default_value.type
    }


def _trimmed(items: Sequence[_Item]) -> list[_Item]:
    """Return a node's inputs or outputs without the omitted ones at the end."""
    kept = list(items)
    while kept and kept[-1] in (None, ""):
        kept.pop()
    return kept
