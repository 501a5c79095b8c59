"""Result rows arranged by workload and tool, and what counts as a loss."""

import math
from collections.abc import Iterable

from .table import Row
from .tools import TOOLS
from .workloads import TASKS

#: Workload -> tool -> row.
Results = dict[str, dict[str, Row]]

LARGE_DROP = 1.0
#: Timing noise stays above this.
SLOWER = 0.97


def arrange(rows: Iterable[Row]) -> Results:
    """A later row replaces an earlier one for the same workload and tool."""
    results: Results = {}
    for row in rows:
        results.setdefault(row["workload"], {})[row["tool"]] = row
    return {name: results[name] for name in _known_first(TASKS, results)}


def tools_in(results: Results) -> list[str]:
    return _known_first(TOOLS, {tool for rows in results.values() for tool in rows})


def float_metric(rows: dict[str, Row]) -> float | None:
    scores = (row.get("float_metric") for row in rows.values())
    return next((score for score in scores if score is not None), None)


def points_lost(row: Row) -> float:
    """The metric's drop, or without labels the agreement's. A NaN score loses everything."""
    if row["float_metric"] is None:
        return 100 - row["agreement"]
    return math.inf if row["drop"] is None or math.isnan(row["drop"]) else row["drop"]


def failure(row: Row) -> str:
    """The kind of a row's error, without its message."""
    return row["error"].partition(":")[0]


def _known_first(known: Iterable[str], found: Iterable[str]) -> list[str]:
    return [name for name in known if name in found] + sorted(set(found) - set(known))
