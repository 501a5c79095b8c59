"""Quantize each workload with each tool, and print the results as a Markdown table."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from .judge import SECONDS_PER_PAIR, Judge
from .machine import describe_machine
from .measure import Bench
from .publish import publish
from .table import Row, markdown, row_line
from .tools import TOOLS
from .workloads import FILES, Workload, workload_names


def main(argv: list[str] | None = None) -> None:
    args = _parse(argv)
    machine = describe_machine()
    rows: list[Row] = []
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            judge = Judge(Workload(args.folder / name), args.seconds)
            bench = Bench(judge, Path(args.keep or scratch, name))
            for tool in args.tools:
                rows.append(bench.measure(tool))
                print(row_line(rows[-1]), file=sys.stderr)
                if args.json:  # After every row, so that an interrupted run keeps its results.
                    _write_json(args.json, rows, machine)
    print(markdown(rows, machine))
    if args.docs:
        publish(args.docs, [row | machine for row in rows])


def _parse(argv: list[str] | None) -> argparse.Namespace:
    installed = [name for name, tool in TOOLS.items() if tool.is_installed]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help=f"holds a folder for each workload, with {', '.join(FILES)}")
    add("names", nargs="*", metavar="NAME", help="the workloads to run (default: all)")
    add("--tools", nargs="+", choices=installed, default=installed, help="(default: all)")
    add("--json", type=Path, metavar="OUT", help="also write the rows here, as a JSON list")
    add("--docs", type=Path, metavar="DIR", help="also write a results page and its plot here")
    add("--keep", type=Path, metavar="DIR", help="keep the INT8 files here, and reuse the peers'")
    add("--seconds", type=float, default=SECONDS_PER_PAIR, help="to time each pair of sessions")
    args = parser.parse_args(argv)
    found = workload_names(args.folder)
    if not found:
        parser.error(f"no folder in {args.folder} has {', '.join(FILES)}")
    if unknown := [name for name in args.names if name not in found]:
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(found)}")
    args.names = args.names or found
    return args


def _write_json(path: Path, rows: list[Row], machine: dict[str, Any]) -> None:
    """Each row names its machine, so that lists from several runs can be joined."""

    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    records = [{key: finite(value) for key, value in row.items()} | machine for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main()
