"""Defines a rewrite rule, and the checks that it must pass before it meets a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from ...core.errors import ConfigError, suggest
from ...graph.basics import Array
from ..prepare.constants import NUMBER_TYPES

MAX_NODES = 64

# onnxruntime puts this op of its own in ONNX's domain.
_RUNTIME_OPS = {"SimplifiedLayerNormalization"}


@dataclass(frozen=True)
class Rule:
    """A Rule is a pattern and its replacement. Parsing its `text` gives the rule again."""

    name: str
    text: str
    origin: str = field(compare=False)
    pattern: FunctionProto = field(compare=False, repr=False)
    replacement: FunctionProto = field(compare=False, repr=False)
    built_in: bool = field(default=False, compare=False)


def is_constant_node(node: NodeProto) -> bool:
    return node.domain == "" and node.op_type == "Constant"


def constant_value(node: NodeProto) -> Array:
    attribute = node.attribute[0] if len(node.attribute) == 1 else None
    if (
        attribute is None
        or attribute.ref_attr_name
        or attribute.name not in ("value", *NUMBER_TYPES)
    ):
        raise ConfigError(f"the Constant {node.output[0]!r} needs one literal, numeric value")
    try:
        if attribute.name == "value":
            return onnx.numpy_helper.to_array(attribute.t)
        return np.array(onnx.helper.get_attribute_value(attribute), NUMBER_TYPES[attribute.name])
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise ConfigError(f"the Constant {node.output[0]!r} is malformed: {error}") from error


def check_rule(pattern: FunctionProto, replacement: FunctionProto) -> None:
    if all(map(is_constant_node, pattern.node)):
        raise ConfigError("the pattern is empty. Give it at least one op")
    _check_function(pattern, "pattern")
    _check_function(replacement, "replacement")
    _check_pattern(pattern)
    if unmapped := set(replacement.input) - set(pattern.input):
        raise ConfigError(f"the replacement's input {_listed(unmapped)} is not the pattern's")
    if unmapped := _references(replacement) - _references(pattern):
        raise ConfigError(f"the pattern does not bind the attribute {_listed(unmapped)}")
    if len(pattern.output) != len(replacement.output):
        raise ConfigError(
            f"the pattern has {len(pattern.output)} outputs, and the replacement "
            f"{len(replacement.output)}. They must have as many"
        )


def _check_function(function: FunctionProto, role: str) -> None:
    if len(function.node) > MAX_NODES:
        raise ConfigError(f"the {role} has more than {MAX_NODES} nodes")
    if function.attribute_proto:
        raise ConfigError(f"the {role} gives an attribute a default. Write the value on the op")
    known = set(function.input)
    for node in function.node:
        if unknown := set(node.input) - known - {""}:
            raise ConfigError(f"the {role} reads {_listed(unknown)}, which is no input or result")
        if not any(node.output) or known.intersection(filter(None, node.output)):
            raise ConfigError(f"the {role}'s {node.op_type} needs a new name for its result")
        if any(a.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for a in node.attribute):
            raise ConfigError(f"the {role}'s {node.op_type} has a subgraph, which no rule may have")
        if is_constant_node(node) and (role == "pattern" or not _references_of(node)):
            constant_value(node)
        known.update(node.output)
    if not function.output or len(set(function.output)) < len(function.output):
        raise ConfigError(f"the {role} needs at least one output, and each only once")
    if missing := set(function.output) - (known - set(function.input)):
        raise ConfigError(
            f"no op of the {role} computes its output {_listed(missing)}. "
            "Use Identity to pass an input through"
        )


def _check_pattern(pattern: FunctionProto) -> None:
    """Check that everything leads to the last op, from which matching walks back."""
    *earlier, last = pattern.node
    if is_constant_node(last) or not set(pattern.output) <= set(last.output):
        raise ConfigError("every output of the pattern must come from its last op")
    read = {name for node in pattern.node for name in node.input if name}
    if unread := set(pattern.input) - read:
        raise ConfigError(f"the pattern does not read its input {_listed(unread)}")
    for node in earlier:
        if read.isdisjoint(node.output):
            raise ConfigError(f"the pattern does not read its result {_listed(node.output)}")
    for node in pattern.node:
        if not (node.domain or onnx.defs.has(node.op_type) or node.op_type in _RUNTIME_OPS):
            hint = suggest(node.op_type, (schema.name for schema in onnx.defs.get_all_schemas()))
            raise ConfigError(f"ONNX has no op {node.op_type!r}. {hint}")
    for info in pattern.value_info:
        tensor = info.type.tensor_type
        if info.name not in pattern.input or not tensor.elem_type or tensor.shape.dim:
            raise ConfigError(
                f"the type of {info.name!r} cannot be a condition. "
                "Only inputs take one, and only an element type, as in `float[] x`"
            )


def _references(function: FunctionProto) -> set[str]:
    return {name for node in function.node for name in _references_of(node)}


def _references_of(node: NodeProto) -> list[str]:
    return [a.ref_attr_name for a in node.attribute if a.ref_attr_name]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
