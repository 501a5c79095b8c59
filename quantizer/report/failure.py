"""Says why a result did not pass its check, and what to change."""

from collections import defaultdict

from ..core.choices import Form
from ..evaluation.sqnr import to_decibels
from ..graph.basics import all_nodes, name_of
from ..runtime.draws import with_fixed_draws
from .findings import Check, Findings

_NAMED = 3
_RANDOM_OPS = ("Bernoulli", "Multinomial", "Random")  # how their names start


def describe_failure(findings: Findings) -> str:
    """Return the message of an `AccuracyError`, or "" if the result passed or cannot be checked."""
    check = findings.check
    if check is None or check.passed or free_random_op(findings):
        return ""
    return f"{describe_miss(findings, check)} {_cause(findings, check)}"


def describe_miss(findings: Findings, check: Check) -> str:
    config, worst = findings.graph.config, check.fidelity.worst
    if findings.scores is not None:
        drop = findings.scores[0] - findings.scores[1]
        return f"Your metric drops by {drop:.3g}, more than max_drop={config.max_drop:g}."
    assert worst is not None
    place = f"{worst.part} of `{worst.label}`" if worst.part else f"`{worst.label}`"
    return (
        f"The INT8 model reaches only {check.fidelity.sqnr_db:.1f} dB SQNR in {place}, below "
        f"min_sqnr_db={config.min_sqnr_db:g}."
    )


def free_random_op(findings: Findings) -> str:
    """Name the type of an op whose draws the models could not share, if the check failed."""
    if findings.check is None or findings.check.passed:
        return ""
    decided = {decision.node for decision in findings.check.task.decisions}
    nodes = all_nodes(with_fixed_draws(findings.graph.model))
    types = (node.op_type for node in nodes if name_of(node) not in decided)
    return next((each for each in types if each.startswith(_RANDOM_OPS)), "")


def _cause(findings: Findings, check: Check) -> str:
    limit = "raise max_drop" if findings.scores else "lower min_sqnr_db"
    if check.passes_differ:
        rules = [rewrite.name for rewrite in findings.plan.rewrites if rewrite.accepted]
        advice = f"turn off the rewrite rules {', '.join(rules)}, or " * bool(rules)
        return f"So does the float graph after the passes, with nothing quantized: {advice}{limit}."
    noises = _noise_by_setting(findings)
    worst = sorted(noises, key=lambda setting: -noises[setting])[:_NAMED]
    named = "; ".join(
        s + f" ({to_decibels(noises[s]):.1f} dB alone)" * bool(noises[s]) for s in worst
    )
    return f"No safer form helps while these are fixed: {named}. Remove them, or {limit}."


def _noise_by_setting(findings: Findings) -> dict[str, float]:
    graph, noises = findings.graph, defaultdict[str, float](float)
    for layer in (layer for layer in findings.plan.ops if layer.form is not Form.FLOAT):
        constraint, op = graph.constraints[layer.name], graph.ops[layer.name]
        if constraint.form is not None:
            setting = f"overrides[{findings.op_id(op.name)!r}].form={constraint.form}"
        elif constraint.is_fixed:
            setting = f"the {constraint.pinned}"
        elif graph.constraints.has_fixed_weight(op):
            setting = f"the scale of the weight of {op.name!r}"
        else:
            continue
        noises[setting] += findings.noise_by_op.get(layer.name, 0)
    return noises
