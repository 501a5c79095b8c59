"""Measures the memory that a session takes, and gives freed memory back to the system."""

import ctypes
import gc
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import psutil

from ..core.environment import own_settings
from ..graph.basics import weight_bytes
from ..graph.protos import MOST_PROTO_BYTES, to_proto

_WORTH_COLLECTING = 128 << 20
_SLACK_SHARE = 1 / 2  # of the memory budget
_PROGRAM = """
import sys, onnxruntime as ort, psutil
options = ort.SessionOptions()
options.intra_op_num_threads = 1
for library in sys.argv[1:]:
    options.register_custom_ops_library(library)
before = psutil.Process().memory_info().rss
session = ort.InferenceSession("/dev/stdin", options, ["CPUExecutionProvider"])
print(psutil.Process().memory_info().rss - before)
"""


def session_bytes(model: ir.Model, libraries: Sequence[Path]) -> int | None:
    """Return how much a fresh process grows as it loads the model, if that can be measured."""
    is_one_file = os.name == "posix" and weight_bytes(model) < MOST_PROTO_BYTES
    if not (is_one_file and sys.executable) or getattr(sys, "frozen", False):
        return None
    command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, libraries)]
    try:
        with tempfile.TemporaryFile() as file:  # it has no name, so no signal leaves it behind
            file.write(to_proto(model).SerializeToString())
            file.seek(0)
            env = os.environ | own_settings()
            done = subprocess.run(command, stdin=file, capture_output=True, check=True, env=env)
        return int(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def release_freed_memory(model_bytes: int = 0) -> None:
    """Give back what threads and closed sessions have freed, which glibc would keep unused."""
    if model_bytes > _WORTH_COLLECTING:  # a dropped graph has cycles, which hold its weights
        gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Sweeper:
    """Releases freed memory when called, if the process has grown by half of the budget.

    The parts of a model leave holes that fit no other tensors. But memory that was given back is
    slow to take again.
    """

    def __init__(self, budget_mb: int) -> None:
        self._process, self._slack = psutil.Process(), _SLACK_SHARE * (budget_mb << 20)
        self._swept = self._process.memory_info().rss

    def __call__(self) -> None:
        if self._process.memory_info().rss > self._swept + self._slack:
            release_freed_memory()
            self._swept = self._process.memory_info().rss
