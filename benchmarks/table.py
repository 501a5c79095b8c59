"""Result rows as Markdown."""

from typing import Any

Row = dict[str, Any]

#: Heading -> (key in a row, format).
FIGURES = {
    "float": ("float_metric", "{:.2f}"),
    "drop": ("drop", "{:.2f}"),
    "agreement": ("agreement", "{:.1f}%"),
    "SQNR": ("sqnr_db", "{:.1f} dB"),
    "speed": ("speedup", "{:.2f}x"),
    "against a peer": ("rival_speedup", "{:.2f}x {rival}"),
    "size": ("size", "{:.3f}"),
    "time": ("seconds", "{:.1f} s"),
    "peak memory": ("peak_memory_gb", "{:.2f} GB"),
}
VNNI = {True: "with VNNI", False: "without VNNI", None: "VNNI unknown"}
LONGEST_ERROR = 100


def markdown(rows: list[Row], machine: dict[str, Any]) -> str:
    headings = ["workload", "tool", *FIGURES]
    lines = [_line(headings), _line(["---"] * len(headings)), *map(row_line, rows)]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    caption = f"{machine['cpu']}, {VNNI[machine['vnni']]}; one thread; {versions}."
    return "\n".join([*lines, "", caption])


def row_line(row: Row) -> str:
    if "error" in row:
        cells = [row["error"][:LONGEST_ERROR].replace("|", "\\|"), *[""] * (len(FIGURES) - 1)]
    else:
        cells = [
            "" if row.get(key) is None else form.format(row[key], **row)
            for key, form in FIGURES.values()
        ]
    return _line([row["workload"], row["tool"], *cells])


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
