"""Runs the rewrite rules as a pass, with one step for each rule that matches."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from ...config import QuantizerConfig
from ...core.errors import ConfigError, ModelError, QuantizerWarning
from ...graph.basics import all_nodes
from ..step import Pass, Step
from .matching import find_matches
from .parsing import load_rules, parse_rules
from .replacing import replace_matches
from .rule import Rule, is_constant_node


@dataclass(frozen=True)
class Rewrite:
    """A Rewrite tells what became of a rule that matched. `reason` says why it was refused."""

    name: str
    text: str
    matches: int
    accepted: bool
    reason: str


def rewrites_of(steps: Sequence[Step]) -> tuple[Rewrite, ...]:
    return tuple(
        Rewrite(**step.args, accepted=not step.refusal, reason=step.refusal)
        for step in steps
        if step.name == REWRITE.name
    )


def warn_of_refused_rules(steps: Sequence[Step], config: QuantizerConfig) -> None:
    """Warn of each of the user's own rules that matched but was not applied."""
    reasons = {rewrite.name: rewrite.reason for rewrite in rewrites_of(steps)}
    for rule in load_rules(config.rewrite_files, config.rewrites):
        if (reason := reasons.get(rule.name)) and not rule.built_in:
            message = f"The rule {rule.name!r} from {rule.origin} was not applied: {reason}."
            warnings.warn(message, QuantizerWarning, stacklevel=4)


def _next_rule(
    model: ir.Model, config: QuantizerConfig, tried: Sequence[Step]
) -> dict[str, Any] | None:
    rules = load_rules(config.rewrite_files, config.rewrites)
    start = [rule.name for rule in rules].index(tried[-1].args["name"]) + 1 if tried else 0
    op_types = {node.op_type for node in all_nodes(model)}
    for rule in rules[start:]:
        needed = {node.op_type for node in rule.pattern.node if not is_constant_node(node)}
        if needed <= op_types and (count := len(find_matches(model, rule.pattern))):
            return {"name": rule.name, "text": rule.text, "matches": count}
    return None


def _apply_rule(model: ir.Model, step: Step) -> None:
    label = f"The saved rewrite {step.args['name']!r}"
    rule = parse_rules(step.args["text"], label)[0]
    matches = find_matches(model, rule.pattern)
    if len(matches) != step.args["matches"]:
        raise ConfigError(
            f"{label} matched {step.args['matches']} times, but matches this model "
            f"{len(matches)} times. Make a new plan for this model."
        )
    _check_ops_exist(rule, model.opset_imports[""])
    replace_matches(model, rule, matches)


def _check_ops_exist(rule: Rule, opset: int) -> None:
    """Refuse an ONNX op that the opset lacks. A missing custom op shows when the model loads."""
    for op_type in (node.op_type for node in rule.replacement.node if not node.domain):
        if onnx.defs.has(op_type) and not onnx.defs.has(op_type, opset):
            raise ModelError(f"{op_type} does not exist at the model's opset, {opset}")


REWRITE = Pass("rewrite", "if_equal", _apply_rule, _next_rule)
