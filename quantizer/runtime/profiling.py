"""Reads from onnxruntime's profiler what really runs: each kernel's calls, shapes and time."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from ..graph.basics import Feed
from .sessions import Session, open_session, run

_SUFFIX = "_kernel_time"


class KernelCall(NamedTuple):
    """Holds one call of a kernel. A tensor is given by its type in onnxruntime and its shape."""

    name: str
    op_type: str
    microseconds: float
    inputs: list[tuple[str, list[int]]]
    outputs: list[tuple[str, list[int]]]


Runs = list[list[KernelCall]]  # each run's calls, also in subgraphs, in the order that they end


def profile(model: ir.Model, options: Any, feeds: Iterable[Feed]) -> Runs:
    """Run the feeds on a new session, and return the kernel calls of each."""
    runs: Runs = []
    with profiled_session(model, options, runs) as session:
        for feed in feeds:
            run(session, feed)
    return runs


@contextmanager
def profiled_session(model: ir.Model, options: Any, runs: Runs) -> Iterator[Session]:
    """Open a session, and add the block's runs to `runs`. It then goes on as a plain session."""
    with tempfile.TemporaryDirectory(prefix="quantizer-") as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = open_session(model, options)
        try:
            yield session
        finally:
            file = Path(session.end_profiling())
        # The profiler does not escape node names, so one odd name must not cost us every line.
        lines = file.read_text("utf-8", errors="replace").splitlines()
    calls: list[KernelCall] = []
    for line in lines:
        if _SUFFIX in line:
            calls += filter(None, [_read_call(line)])
        elif '"model_run"' in line:
            runs.append(calls)
            calls = []


def _read_call(line: str) -> KernelCall | None:
    try:
        event = json.loads(line.rstrip(","))
    except ValueError:
        return None
    sides = [
        [next(iter(tensor.items())) for tensor in event["args"].get(f"{side}_type_shape", ())]
        for side in ("input", "output")
    ]
    name = event["name"].removesuffix(_SUFFIX)
    return KernelCall(name, event["args"]["op_name"], event["dur"], *sides)
