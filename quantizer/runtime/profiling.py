"""What really runs, from onnxruntime's profiler: each kernel's calls, shapes and time."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ..graph.basics import Feed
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
    with tempfile.TemporaryDirectory(prefix="quantizer-") as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = open_session(model, options)
        try:
            for feed in feeds:
                run(session, feed)
        finally:
            file = Path(session.end_profiling())
        # The profiler does not escape node names, so one odd name must not cost us every line.
        lines = file.read_text("utf-8", errors="replace").splitlines()
    runs: list[list[KernelCall]] = [[] for _ in feeds]
    ended = 0
    for line in lines:
        if _SUFFIX not in line:
            ended += '"model_run"' in line
        elif call := _read_call(line):
            runs[ended].append(call)
    return runs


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
