"""What really runs, from onnxruntime's profiler: each kernel's calls, shapes and time."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any

import onnx_ir as ir

from ..core.graphs import Feed
from .clock import has_fine_cpu_clock
from .sessions import open_session, run

_SUFFIX = "_kernel_time"


@dataclass(frozen=True)
class KernelCall:
    """`inputs` and `outputs` hold each tensor's type, as onnxruntime names it, and its shape."""

    name: str
    op_type: str
    microseconds: float
    inputs: list[tuple[str, list[int]]]
    outputs: list[tuple[str, list[int]]]


def profile(model: ir.Model, options: Any, feeds: Sequence[Feed]) -> list[list[KernelCall]]:
    """For each feed every call, those inside subgraphs too, in the order in which they end."""
    return profile_in_turn([model], options, feeds)[0]


def profile_in_turn(
    models: Sequence[ir.Model], options: Any, feeds: Sequence[Feed]
) -> list[list[list[KernelCall]]]:
    """For each model. They take turns on each feed, so that they meet the same load."""
    sessions, shares = [], [list[float]() for _ in models]
    is_ours = options.intra_op_num_threads == 1 and has_fine_cpu_clock()
    with tempfile.TemporaryDirectory(prefix="quantizer-") as folder:
        options.enable_profiling = True
        try:
            for number, model in enumerate(models):
                options.profile_file_prefix = str(Path(folder, f"profile{number}"))
                sessions.append(open_session(model, options))
            for feed in feeds:
                for session, own in zip(sessions, shares, strict=True):
                    wall, cpu = perf_counter(), thread_time()
                    run(session, feed)
                    # The profiler reads the wall clock, which also counts other processes.
                    share = (thread_time() - cpu) / (perf_counter() - wall) if is_ours else 1
                    own.append(min(share, 1))
        finally:
            files = [Path(session.end_profiling()) for session in sessions]
        return [_read_runs(file, own) for file, own in zip(files, shares, strict=True)]


def _read_runs(file: Path, shares: Sequence[float]) -> list[list[KernelCall]]:
    # The profiler does not escape node names, so one odd name must not cost us every line.
    lines = file.read_text("utf-8", errors="replace").splitlines()
    runs: list[list[KernelCall]] = [[] for _ in shares]
    ended = 0
    for line in lines:
        if _SUFFIX not in line:
            ended += '"model_run"' in line
        elif call := _read_call(line, shares[ended]):
            runs[ended].append(call)
    return runs


def _read_call(line: str, share: float) -> KernelCall | None:
    try:
        event = json.loads(line.rstrip(","))
    except ValueError:
        return None
    sides = [
        [next(iter(tensor.items())) for tensor in event["args"].get(f"{side}_type_shape", ())]
        for side in ("input", "output")
    ]
    name = event["name"].removesuffix(_SUFFIX)
    return KernelCall(name, event["args"]["op_name"], event["dur"] * share, *sides)
