"""The memory that sessions take."""

import ctypes
import gc
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import psutil

from ..core.depot import detach_weights
from ..core.environment import own_settings
from ..core.graphs import Array, weight_bytes
from ..core.protos import MOST_PROTO_BYTES, to_proto

_WORTH_COLLECTING = 128 << 20
_SLACK_SHARE = 1 / 2  # of the memory budget
_PROGRAM = """
import pickle, sys, onnxruntime as ort, psutil
options = ort.SessionOptions()
options.intra_op_num_threads = 1
for library in sys.argv[1:]:
    options.register_custom_ops_library(library)
content, weights = pickle.load(sys.stdin.buffer)
values = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
if values:
    options.add_external_initializers(list(weights), values)
before = psutil.Process().memory_info().rss
session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
print(psutil.Process().memory_info().rss - before)
"""


def session_bytes(model: ir.Model, libraries: Sequence[Path]) -> int | None:
    """By how much loading makes a fresh process grow; or None if none can be started."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, libraries)]
    try:
        with tempfile.TemporaryFile() as file:  # it has no name, so no signal leaves it behind
            pickle.dump(_parts(model), file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            env = os.environ | own_settings()
            done = subprocess.run(command, stdin=file, capture_output=True, check=True, env=env)
        return int(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _parts(model: ir.Model) -> tuple[bytes, dict[str, Array]]:
    """The serialized model, and the weights that are too large for it."""
    if weight_bytes(model) < MOST_PROTO_BYTES:
        return to_proto(model).SerializeToString(), {}
    content, weights = detach_weights(model)
    return content, {weight.name: weight.array for weight in weights}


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
