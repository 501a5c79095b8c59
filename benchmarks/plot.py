"""Accuracy against speed, with one small panel for each workload."""

import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .results import LARGE_DROP, Results, failure, float_metric, points_lost, tools_in
from .table import Row

COLUMNS = 4
#: A larger drop is drawn in a strip under the scale, and written out below the panel.
DEEPEST_DROP = 3.0
STRIP_HEIGHT = 0.7
LOSS, LOSS_SHADE = "#b3261e", "#fcefee"
#: Shapes and sizes differ too, so that tools with equal results stay visible.
STYLES: dict[str, dict[str, Any]] = {
    "ours": {"marker": "o", "color": "#0b5cad", "ms": 6.5, "zorder": 4},
    "ours-timed": {"marker": "+", "color": "#0b5cad", "ms": 10},
    "ours-fast": {"marker": "o", "color": "#4aa3e8", "ms": 10, "mfc": "none"},
    "ort-static": {"marker": "s", "color": "#d98200", "ms": 8, "mfc": "none"},
    "ort-heavy": {"marker": "D", "color": "#7b4ea3", "ms": 7, "mfc": "none"},
    "ort-dynamic": {"marker": "^", "color": "#00875f", "ms": 8, "mfc": "none"},
    "nncf": {"marker": "x", "color": "#333333", "ms": 7},
}


def save_plot(results: Results, title: str, path: Path) -> None:
    # The salt and the missing date make the same results give the same file.
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "", "svg.fonttype": "none"}):
        _figure(results, title).savefig(path, metadata={"Date": None})


def _figure(results: Results, title: str) -> Figure:
    lines = math.ceil(len(results) / COLUMNS)
    figure = Figure((11, 2.6 * lines + 0.9), layout="constrained")
    rows = [row for by_tool in results.values() for row in by_tool.values()]
    speeds = [0.6, 2, *(row["speedup"] for row in rows if "error" not in row)]
    for place, (name, by_tool) in enumerate(results.items(), 1):
        axes = figure.add_subplot(lines, min(COLUMNS, len(results)), place)
        _draw_panel(axes, name, by_tool, (min(speeds) / 1.2, max(speeds) * 1.2))
    keys = [Line2D([], [], label=tool, **_style(tool)) for tool in tools_in(results)]
    explanation = "Across: speed over the float model's. Up and right is better; shaded is a loss."
    figure.legend(
        handles=keys, loc="outside lower center", ncols=len(keys), title=explanation, frameon=False
    )
    figure.suptitle(title)
    figure.supylabel("change in the metric, points", fontsize=10)
    return figure


def _draw_panel(axes: Axes, name: str, rows: dict[str, Row], speeds: tuple[float, float]) -> None:
    judged = {tool: row for tool, row in rows.items() if "error" not in row}
    gain = max([0.5, *(-points_lost(row) for row in judged.values())])
    _draw_scales(axes, speeds, top=gain + 0.3)
    notes = [f"{tool}: {failure(row)}" for tool, row in rows.items() if tool not in judged]
    for tool, row in judged.items():
        lost = points_lost(row)
        if lost > DEEPEST_DROP:
            notes.append(f"{tool}: {-lost:.1f} points")
            lost = DEEPEST_DROP + STRIP_HEIGHT / 2
        axes.plot(row["speedup"], -lost, **_style(tool))
    unlabelled = judged and float_metric(rows) is None
    axes.set_title(f"{name} (agreement)" if unlabelled else name, fontweight="bold", fontsize=10)
    axes.set_xlabel("\n".join(notes), color=LOSS, fontsize=8, loc="left")


def _draw_scales(axes: Axes, speeds: tuple[float, float], top: float) -> None:
    bottom = -DEEPEST_DROP - STRIP_HEIGHT
    axes.set_xscale("log")
    axes.minorticks_off()
    across = [2.0**power for power in range(-6, 7)]
    axes.set_xticks(across, [f"{tick:g}x" for tick in across])
    up = range(-int(DEEPEST_DROP), math.ceil(top))
    axes.set_yticks([*up, bottom + STRIP_HEIGHT / 2], [*map(str, up), "off scale"])
    axes.set(xlim=speeds, ylim=(bottom, top))
    axes.axvspan(speeds[0], 1, color=LOSS_SHADE, lw=0)
    axes.axhspan(bottom, -LARGE_DROP, color=LOSS_SHADE, lw=0)
    axes.axhspan(bottom, -DEEPEST_DROP, color="#f5cfcb", lw=0)
    axes.axhline(0, color="grey", lw=0.6)
    axes.axvline(1, color="grey", lw=0.6)


def _style(tool: str) -> dict[str, Any]:
    return {"ls": "none", "mew": 1.4} | STYLES.get(tool, {"marker": "+", "color": "grey"})
