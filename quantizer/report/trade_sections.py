"""Writes the sections on the speed passes, and on the trade between speed and fidelity."""

from .charts import trade_chart
from .findings import Findings
from .markup import Markup, aside, join, name_tag, section, table
from .verdict import Verdict


def passes_section(verdict: Verdict) -> Markup:
    rows = [
        (
            join([name_tag(each.name), f" {each.meaning}"]),
            f"{each.edits:,}",
            "always pays" if each.gain is None else f"{each.gain:.2f}\u00d7",
            "kept" if each.kept else f"undone: {each.reason}",
        )
        for each in verdict.speed_passes
    ]
    if not rows:
        return Markup()
    return section(
        "Speed passes",
        aside(
            "Each computes the same function in a cheaper way. A gain is estimated for the INT8 "
            "model, over the same with the passes above it."
        ),
        table({"Pass": 50, "Edits": 10, "Gain": 12, "Outcome": 28}, rows),
    )


def trade_section(findings: Findings) -> Markup:
    if not findings.plans_seen:
        return Markup()
    return section(
        "Speed against fidelity",
        aside(
            "Each dot is a plan that the search evaluated, on the batches that it tuned on. "
            "Speeds are estimates. The options prefer and min_sqnr_db move the choice."
        ),
        trade_chart(findings.plans_seen, findings.graph.config.min_sqnr_db),
    )
