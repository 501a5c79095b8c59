"""Opens onnxruntime sessions, for models of any size."""

import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ..core.depot import IN_MEMORY_BYTES, Depot, page_out
from ..core.errors import ConfigError, DataError, ModelError
from ..core.graphs import Feed, weight_bytes
from ..core.protos import to_proto
from .bfloat16 import bfloat16_names, run_with_bfloat16
from .memory import release_freed_memory

Session = Any  # onnxruntime ships no types
Opener = Callable[[ir.Model, int], Session]  # a model, and the threads to run it on

OWN_LOG_ID = "quantizer"  # by which a recording tells our sessions from the user's


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def session_options(
    *,
    threads: int = 1,
    optimize: bool = True,
    libraries: Sequence[str | Path] = (),
    brief: bool = False,
) -> Any:
    """A `brief` session runs too seldom to gain from a packed copy of its weights."""
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures reach the caller as exceptions
    options.intra_op_num_threads, options.logid = threads, OWN_LOG_ID
    # Spinning threads of an idle session would take the cores from the one being run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if brief:
        options.add_session_config_entry("session.disable_prepacking", "1")
    register_libraries(options, libraries)
    return options


def open_briefly(model: ir.Model, threads: int, libraries: Sequence[str | Path]) -> Session:
    """For a few runs of a float model, which would not repay optimizing it."""
    options = session_options(threads=threads, optimize=False, libraries=libraries, brief=True)
    return open_session(model, options)


def without_arena(options: Any) -> Any:
    """For one of several parts of a model. An arena would keep each part's memory for itself."""
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return options


def register_libraries(options: Any, libraries: Sequence[str | Path]) -> None:
    for library in libraries:
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:
            raise ConfigError(
                f"onnxruntime cannot load {library} from custom_op_libraries: {error}"
            ) from error


def open_session(model: ir.Model, options: Any, **arguments: Any) -> Session:
    """A session on the CPU, unless `arguments` names other providers."""
    arguments.setdefault("providers", ["CPUExecutionProvider"])
    if weight_bytes(model) < IN_MEMORY_BYTES:
        return _load(to_proto(model).SerializeToString(), options, arguments)
    with Depot() as depot:
        path = depot.write_model(model)
        page_out(model)
        release_freed_memory(weight_bytes(model))
        session = _load(str(path), options, arguments)
        # The session maps the file, and Windows cannot delete a mapped file.
        weakref.finalize(session, depot.pop_all().close)
    return session


def _load(source: bytes | str, options: Any, arguments: dict[str, Any]) -> Session:
    try:
        # The fallback would print, and retry with other providers.
        return ort.InferenceSession(source, options, enable_fallback=False, **arguments)
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelError(
            f"onnxruntime cannot load the model: {error}\n"
            "If its opset lacks one of its ops, or is too new for onnxruntime, export it again at "
            "another. If it has custom ops, name their shared library in custom_op_libraries."
        ) from error


def call(session: Session, feed: Feed, outputs: Sequence[str] | None = None) -> list[Any]:
    """Like `run`, but it raises the runtime's own errors."""
    if bfloat16_names(session):
        return run_with_bfloat16(session, feed, outputs)
    return list(session.run(outputs, feed))


def run(session: Session, feed: Feed, outputs: Sequence[str] | None = None) -> list[Any]:
    """The outputs of one call. It takes and gives bfloat16 tensors as float32 arrays."""
    try:
        return call(session, feed, outputs)
    except Exception as error:
        shapes = ", ".join(f"{name} {list(np.shape(array))}" for name, array in feed.items())
        raise DataError(f"The model does not run on the batch with {shapes}: {error}") from error
