"""Record each application, quantize its models, and judge its whole loop beside the peer's."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from statistics import median

from quantizer import QuantizerConfig, quantize, record

from .apps import APPS, App
from .judge import SESSION_PAIRS, open_session
from .machine import describe_machine
from .table import FIGURES, Row, caption, table
from .tools import TOOLS

COLUMNS = {
    "agreement": FIGURES["agreement"],
    "KL": ("kl", "{:.4f}"),
    "SQNR": FIGURES["SQNR"],
    "spectrum": ("spectrum_db", "{:.2f} dB"),
} | {heading: FIGURES[heading] for heading in ("speed", "against a peer", "size", "time")}


def make_files(app: App, folder: Path, tool: str, files: Sequence[Path]) -> None:
    models = [folder / name for name in app.models]
    if tool != "ours":
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            for model, file in zip(models, files, strict=True):
                TOOLS[tool].quantize(model, [], file)
        return
    with record() as calls:
        app.warm_up(list(map(open_session, models)), folder)
    for model, file in zip(models, files, strict=True):
        quantize(model, QuantizerConfig(progress=False), calls).save(file)


def speedup(
    app: App, folder: Path, baseline: Sequence[Path], files: Sequence[Path], turns: int
) -> float:
    """The median over turns of the whole loop on one input, in fresh pairs of sessions."""
    ratios = []
    for _ in range(SESSION_PAIRS):
        sides = [list(map(open_session, side)) for side in (baseline, files)]
        times = []
        for sessions in sides * (turns + 1):
            start = time.perf_counter()
            app.run(sessions, folder, count=1)
            times.append(time.perf_counter() - start)
        ratios += [a / b for a, b in zip(times[2::2], times[3::2], strict=True)]
    return median(ratios)


def measure(app: App, folder: Path, kept: Path, turns: int) -> list[Row]:
    kept.mkdir(parents=True, exist_ok=True)
    originals, rows = [folder / name for name in app.models], []
    wanted = app.run(list(map(open_session, originals)), folder)
    files = {t: [kept / f"{t}-{name}" for name in app.models] for t in (app.rival, "ours") if t}
    for tool, own in files.items():
        start = time.perf_counter()
        make_files(app, folder, tool, own)
        row: Row = {"tool": tool, "seconds": time.perf_counter() - start}
        row |= app.judge(wanted, app.run(list(map(open_session, own)), folder))
        row["size"] = sum(f.stat().st_size for f in own) / sum(f.stat().st_size for f in originals)
        if tool == "ours":
            row["speedup"] = speedup(app, folder, originals, own, turns)
        if tool == "ours" and app.rival:
            against = speedup(app, folder, files[app.rival], own, turns)
            row |= {"rival": app.rival, "rival_speedup": against}
        print(folder.name, row, file=sys.stderr)
        rows.append(row)
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_apps", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help=f"holds a folder for some of {', '.join(APPS)}")
    add("names", nargs="*", metavar="NAME", help="the applications to run (default: all)")
    add("--keep", type=Path, metavar="DIR", help="keep the INT8 files here")
    add("--turns", type=int, default=20, help="for each pair of sessions (default: 20)")
    args = parser.parse_args(argv)
    found = [name for name in APPS if (args.folder / name).is_dir()]
    if not found or set(args.names) - set(found):
        parser.error(f"{args.folder} has these applications: {', '.join(found) or 'none'}")
    lines = []
    for name in args.names or found:
        with tempfile.TemporaryDirectory() as scratch:
            folder, kept = (
                Path(root, name).absolute() for root in (args.folder, args.keep or scratch)
            )
            for row in measure(APPS[name], folder, kept, args.turns):
                cells = [f.format(row[k], **row) if k in row else "" for k, f in COLUMNS.values()]
                lines.append([name, row["tool"], *cells])
    print(table(["application", "tool", *COLUMNS], lines))
    print(f"\n{caption(describe_machine())}")


if __name__ == "__main__":
    main()
