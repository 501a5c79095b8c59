"""Quantize with `metric` scored on the even evaluation feeds, and judge the drop on the odd."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import onnxruntime as ort

from .feeds import read_feeds
from .judge import SECONDS_PER_PAIR, Judge, open_session, session_outputs
from .machine import describe_machine
from .measure import Bench
from .table import FIGURES, Row, caption, table
from .tools import ours
from .workloads import Workload, named_workload

EVEN, ODD = slice(0, None, 2), slice(1, None, 2)
COLUMNS = {
    "max_drop": ("max_drop", "{:g}"),
    "drop, even feeds (tuned on)": ("even_drop", "{:z.2f}"),
    "drop, odd feeds (held out)": ("odd_drop", "{:z.2f}"),
} | {heading: FIGURES[heading] for heading in ("speed", "against a peer", "size", "time")}


def score_half(workload: Workload, half: slice, session: ort.InferenceSession) -> float:
    task = workload.task
    if task.state:  # A stream cannot skip feeds, so all of it runs and half of it is scored.
        outputs = session_outputs(session, workload.feeds, task.state)[half]
    else:
        outputs = session_outputs(session, workload.feeds[half], {})
    return task.score(outputs, workload.labels[half])


def measure(bench: Bench, max_drop: float) -> Row:
    workload, file = bench.workload, bench.folder / "ours-metric.onnx"
    feeds, metric = read_feeds(workload.warmup), partial(score_half, workload, EVEN)
    start = time.perf_counter()
    ours(workload.model, feeds, file, metric=metric, max_drop=max_drop)
    row = {"seconds": time.perf_counter() - start, "max_drop": max_drop}
    before, after = open_session(workload.model), open_session(file)
    for key, half in (("even_drop", EVEN), ("odd_drop", ODD)):
        row[key] = score_half(workload, half, before) - score_half(workload, half, after)
    return row | {"size": bench.judge.size(file)} | bench.speeds_with_rival(file)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.metric", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each workload")
    add("name", metavar="NAME", help="the workload")
    add("--max-drop", type=float, default=0.2, help="in points of the metric (default: 0.2)")
    add("--keep", type=Path, metavar="DIR", help="keep the INT8 files here, and reuse the peer's")
    add("--seconds", type=float, default=SECONDS_PER_PAIR, help="to time each pair of sessions")
    args = parser.parse_args(argv)
    workload = named_workload(parser, args.folder, args.name)
    if workload.task.score is None or workload.labels is None:
        parser.error(f"{args.name} has no labels to score")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Judge(workload, args.seconds), Path(args.keep or scratch, args.name))
        row = measure(bench, args.max_drop)
    cells = [form.format(row[key], **row) if key in row else "" for key, form in COLUMNS.values()]
    print(table(["workload", *COLUMNS], [[args.name, *cells]]))
    print(f"\n{caption(describe_machine())}")


if __name__ == "__main__":
    main()
