"""The weights that stay float, and why."""

from dataclasses import dataclass

import onnx_ir as ir

from ..core.choices import Form
from ..core.graphs import name_of
from .findings import Findings

_WORTH_TELLING = 0.1  # of the float bytes
_SMALL = 4096  # bytes; such a tensor would hardly shrink


@dataclass(frozen=True)
class FloatWeights:
    """Those that stay for one reason, the largest first. `share` is of all the float bytes."""

    names: list[str]
    share: float
    reason: str
    is_surprise: bool  # neither small, nor kept by the user


def float_weights(findings: Findings) -> list[FloatWeights]:
    """Empty unless they are over a tenth in all."""
    problem, plans = findings.problem, {op.name: op for op in findings.plan.ops}
    sizes = {
        value: tensor.nbytes
        for value in problem.model.graph.initializers.values()
        if (tensor := value.const_value) is not None and tensor.dtype.is_floating_point()
    }
    groups: dict[tuple[str, bool], list[ir.Value]] = {}
    for value in sorted(sizes, key=lambda value: -sizes[value]):
        for op in (problem.ops[name_of(node)] for node in value.consumers()):
            plan = plans[op.name]
            if not (plan.form.is_integer or (plan.weights and value in op.weights.values())):
                reason = plan.reason if plan.form is Form.FLOAT else "it is a bias or the like"
                is_surprise = sizes[value] > _SMALL and not problem.wishes[op.name].form
                groups.setdefault((reason, is_surprise), []).append(value)
                break
    total = sum(sizes.values()) or 1
    found = [
        FloatWeights(list(map(name_of, values)), sum(sizes[v] for v in values) / total, *key)
        for key, values in groups.items()
    ]
    return sorted(found, key=lambda each: -each.share) if is_much(found) else []


def is_much(groups: list[FloatWeights]) -> bool:
    return sum(each.share for each in groups) > _WORTH_TELLING


def describe_float_weights(groups: list[FloatWeights]) -> str:
    def one(each: FloatWeights) -> str:
        more = f" and {len(each.names) - 1} more" * (len(each.names) > 1)
        return f"{each.names[0]!r}{more} ({each.share:.0%}: {each.reason})"

    share = sum(each.share for each in groups)
    named = "; ".join(map(one, groups[:3])) + "; and others" * (len(groups) > 3)
    return f"{share:.0%} of the float weights' bytes stay float: {named}"
