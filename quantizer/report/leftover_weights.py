"""Finds the weights that stay float, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import all_nodes, name_of
from ..io.text import first_few
from .findings import Findings

_WORTH_TELLING = 0.1  # of the float bytes
_SMALL = 4096  # bytes; such a tensor would hardly shrink
_ML = "ai.onnx.ml"
_IN_AN_ATTRIBUTE = f"it is an attribute of an {_ML} op, which has no integer form"


@dataclass(frozen=True)
class FloatWeights:
    """Describes the weights that stay float for one reason."""

    names: list[str]  # the largest first
    share: float  # of all the float bytes
    reason: str
    is_surprise: bool  # neither small, nor kept by the user


def float_weights(findings: Findings) -> list[FloatWeights]:
    """Return the groups of float weights, or none unless they are over a tenth in all."""
    if findings.stored:
        return [FloatWeights(**each) for each in findings.stored.float_weights]
    graph, plans = findings.graph, {op.name: op for op in findings.plan.ops}
    sizes = {
        value: tensor.nbytes
        for value in graph.model.graph.initializers.values()
        if (tensor := value.const_value) is not None and tensor.dtype.is_floating_point()
    }
    groups: dict[tuple[str, bool], list[tuple[int, str]]] = {}  # each weight's bytes and name
    for value, size in sizes.items():
        for op in (graph.ops[name_of(node)] for node in value.consumers()):
            plan = plans[op.name]
            if not (plan.form.is_integer or (plan.weights and value in op.weights.values())):
                reason = plan.reason if plan.form is Form.FLOAT else "it is a bias or the like"
                is_surprise = size > _SMALL and not graph.constraints[op.name].form
                groups.setdefault((reason, is_surprise), []).append((size, name_of(value)))
                break
    held = [each for node in all_nodes(graph.model) for each in _attribute_weights(node)]
    for size, name in held:
        groups.setdefault((_IN_AN_ATTRIBUTE, size > _SMALL), []).append((size, name))
    total = sum(sizes.values()) + sum(size for size, _ in held) or 1
    found = []
    for key, weights in groups.items():
        names = [name for _, name in sorted(weights, key=lambda each: -each[0])]
        found.append(FloatWeights(names, sum(size for size, _ in weights) / total, *key))
    return sorted(found, key=lambda each: -each.share) if is_much(found) else []


def _attribute_weights(node: ir.Node) -> Iterator[tuple[int, str]]:
    """Give the bytes and name of each weight in an attribute, where trees keep theirs."""
    for name, attribute in node.attributes.items() if node.domain == _ML else ():
        label = f"{name_of(node)}.{name}"
        if attribute.type == ir.AttributeType.FLOATS:
            yield 4 * len(attribute.value), label
        elif (
            attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype.is_floating_point()
        ):
            yield attribute.value.nbytes, label


def is_much(groups: list[FloatWeights]) -> bool:
    return sum(each.share for each in groups) > _WORTH_TELLING


def describe_float_weights(groups: list[FloatWeights]) -> str:
    def one(each: FloatWeights) -> str:
        return f"{first_few([*map(repr, each.names)], 1)} ({each.share:.0%}: {each.reason})"

    share = sum(each.share for each in groups)
    named = "; ".join(map(one, groups[:3])) + "; and others" * (len(groups) > 3)
    return f"{share:.0%} of the float weights' bytes stay float: {named}"
