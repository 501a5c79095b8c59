"""Time the files of `benchmarks.run --keep` against the peer's: on two threads, and batched."""

import argparse
from pathlib import Path

import numpy as np

from .judge import SECONDS_PER_PAIR, time_in_turn
from .machine import describe_machine
from .table import caption, table
from .workloads import Workload, workload_names

BATCH, BATCHED = 8, ("resnet50", "distilbert_sst2")


def ratios(workload: Workload, kept: Path, seconds: float) -> list[str]:
    rival = workload.task.rival
    files = kept / f"{rival}.onnx" if rival else workload.model, kept / "ours.onnx"
    first = workload.feeds[0]
    settings = [(first, 2)]
    if workload.name in BATCHED:
        feeds = workload.feeds[:BATCH]
        settings.append(({name: np.concatenate([f[name] for f in feeds]) for name in first}, 1))
    timings = (time_in_turn(*files, feed, seconds, threads) for feed, threads in settings)
    return [workload.name, rival or "float", *(f"{timing.speedup:.2f}x" for timing in timings)]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each workload")
    add("kept", type=Path, help="the folder that was given to --keep")
    add("--seconds", type=float, default=SECONDS_PER_PAIR, help="to time each pair of sessions")
    args = parser.parse_args(argv)
    names = [n for n in workload_names(args.folder) if (args.kept / n / "ours.onnx").exists()]
    if not names:
        parser.error(f"{args.kept} has no ours.onnx for any workload in {args.folder}")
    rows = [ratios(Workload(args.folder / name), args.kept / name, args.seconds) for name in names]
    print(table(["workload", "against", "two threads", f"a batch of {BATCH}"], rows))
    print(f"\n{caption(describe_machine(), 'one thread for the batch')}")


if __name__ == "__main__":
    main()
