"""The memory that sessions take."""

import ctypes
import gc
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import psutil

from ..core.atomic import save_model

_WORTH_COLLECTING = 128 << 20
_SLACK_SHARE = 1 / 2  # of the memory budget
_PROGRAM = """
import sys, onnxruntime as ort, psutil
options = ort.SessionOptions()
options.intra_op_num_threads = 1
for library in sys.argv[2:]:
    options.register_custom_ops_library(library)
before = psutil.Process().memory_info().rss
session = ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
print(psutil.Process().memory_info().rss - before)
"""


def session_bytes(model: ir.Model, libraries: Sequence[Path]) -> int | None:
    """By how much loading makes a fresh process grow; or None if none can be started."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    with tempfile.TemporaryDirectory(prefix="quantizer-") as folder:
        path = Path(folder, "model.onnx")
        save_model(model, path)
        command = [sys.executable, "-P", "-c", _PROGRAM, str(path), *map(str, libraries)]
        try:
            return int(subprocess.run(command, capture_output=True, check=True).stdout)
        except (OSError, ValueError, subprocess.SubprocessError):
            return None


def release_freed_memory(model_bytes: int = 0) -> None:
    """glibc keeps what threads and closed sessions have freed, where no later stage finds it."""
    if model_bytes > _WORTH_COLLECTING:  # a dropped graph has cycles, which hold its weights
        gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Sweeper:
    """Call it between the parts of a model, whose freed tensors leave holes that fit no others.

    Memory that was given back is slow to take again, so it waits until the process has grown.
    """

    def __init__(self, budget_mb: int) -> None:
        self._process, self._slack = psutil.Process(), _SLACK_SHARE * (budget_mb << 20)
        self._swept = self._process.memory_info().rss

    def __call__(self) -> None:
        if self._process.memory_info().rss > self._swept + self._slack:
            release_freed_memory()
            self._swept = self._process.memory_info().rss
