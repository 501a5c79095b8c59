"""Applies rules one by one, and keeps each only if the model still computes the same outputs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...core.errors import ConfigError, QuantizerError, QuantizerWarning
from ...core.graphs import Feed, all_nodes, name_of
from ...judge.sqnr import Tally
from ...runtime.sessions import core_count, open_session, run, session_options
from .matching import find_matches
from .parsing import parse_rules
from .replacing import rewritten
from .rule import Rule, is_constant_node

# The RMS error, as a share of the output's RMS, that rounding can add up to in a deep model.
_ROUNDING = 1e-4
_FLOAT16_ROUNDING = 2e-3
# A mask's fill value would drown out any change to the other elements.
_MASK_VALUE = -1e4

_Outputs = list[list[Any]]  # for each feed, each output


@dataclass(frozen=True)
class Rewrite:
    """What became of a rule that matched. `reason` says why it was not accepted."""

    name: str
    text: str
    matches: int
    accepted: bool
    reason: str


def apply_rules(
    model: ir.Model, rules: Sequence[Rule], feeds: Sequence[Feed], libraries: Sequence[Path]
) -> tuple[ir.Model, list[Rewrite]]:
    """`model` must be prepared. It is not edited, and is itself returned if no rule is accepted."""
    original, reference = model, None
    op_types = _op_types(model)
    rewrites = []
    for rule in rules:
        needed = {node.op_type for node in rule.pattern.node if not is_constant_node(node)}
        count = len(find_matches(model, rule.pattern)) if needed <= op_types else 0
        if not count:
            continue
        reason = _missing_op(model, rule)
        if not reason and not feeds:
            reason = "there is no warm-up data to check it on"
        if not reason:
            reference = reference or _outputs(original, feeds, libraries)
            try:
                candidate = rewritten(model, rule)
                reason = _difference(model, reference, _outputs(candidate, feeds, libraries))
            except QuantizerError as error:
                reason = f"the rewritten model fails: {error.__cause__ or error}"
            if not reason:
                model, op_types = candidate, _op_types(candidate)
        if reason and not rule.built_in:
            message = f"The rule {rule.name!r} from {rule.origin} was not applied: {reason}."
            warnings.warn(message, QuantizerWarning, stacklevel=2)
        rewrites.append(Rewrite(rule.name, rule.text, count, not reason, reason))
    return model, rewrites


def replay_rules(model: ir.Model, rewrites: Sequence[Rewrite]) -> ir.Model:
    """What `apply_rules` returned for this model, without data."""
    for rewrite in (rewrite for rewrite in rewrites if rewrite.accepted):
        rule = parse_rules(rewrite.text, f"The saved rewrite {rewrite.name!r}")[0]
        count = len(find_matches(model, rule.pattern))
        if count != rewrite.matches:
            raise ConfigError(
                f"The saved rewrite {rewrite.name!r} matched {rewrite.matches} times, but "
                f"matches this model {count} times. Make a new plan for this model."
            )
        model = rewritten(model, rule)
    return model


def _op_types(model: ir.Model) -> set[str]:
    return {node.op_type for node in all_nodes(model)}


def _missing_op(model: ir.Model, rule: Rule) -> str:
    """Only for ONNX's own ops: whether any other exists shows when the model is loaded."""
    opset = model.opset_imports[""]
    for op_type in (node.op_type for node in rule.replacement.node if not node.domain):
        if onnx.defs.has(op_type) and not onnx.defs.has(op_type, opset):
            return f"{op_type} does not exist at the model's opset, {opset}"
    return ""


def _outputs(model: ir.Model, feeds: Sequence[Feed], libraries: Sequence[Path]) -> _Outputs:
    options = session_options(threads=core_count(), optimize=False, libraries=libraries)
    session = open_session(model, options)
    return [run(session, feed) for feed in feeds]


def _difference(model: ir.Model, reference: _Outputs, outputs: _Outputs) -> str:
    """The first difference that rounding does not explain, in words."""
    names = [name_of(value) for value in model.graph.outputs]
    for wanted_outputs, got_outputs in zip(reference, outputs, strict=True):
        for name, wanted, got in zip(names, wanted_outputs, got_outputs, strict=True):
            is_array = isinstance(wanted, np.ndarray)
            if is_array and wanted.shape != np.shape(got):
                return f"it changes the shape of the output {name!r}"
            if is_array and wanted.dtype.kind == "f":
                is_mask = (wanted <= _MASK_VALUE) & (wanted == got)
                wanted, got = wanted[~is_mask], got[~is_mask]
            tally = Tally()
            tally.add(wanted, got)
            is_float16 = is_array and wanted.dtype == np.float16
            allowed = _FLOAT16_ROUNDING if is_float16 else _ROUNDING if tally.is_float else 0
            if not tally.noise <= allowed**2:
                return f"it changes the output {name!r} (SQNR {tally.sqnr_db:.0f} dB)"
    return ""
