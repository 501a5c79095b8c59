"""Measures sensitivity: runs the float model with a few layers at a time switched to INT8."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..core.progress import track
from ..data.sequences import chains_of
from ..graph.basics import weight_bytes
from ..graph.protos import MOST_PROTO_BYTES, to_proto
from ..io.loading import load_model
from ..runtime.cached_segments import CachedSegments
from ..runtime.memory import release_freed_memory
from ..runtime.sessions import Session, core_count, open_session, session_options, without_arena
from ..runtime.workers import run_on
from ..targets import TARGETS
from .evaluator import Evaluator, Reference

Switches = tuple[str, ...]

_CACHE_SHARE = 1 / 4  # of the memory budget


@dataclass(frozen=True)
class _Sweep:
    """Is a job that takes the names of some switches, and gives the noise with those on."""

    model: ir.Model | bytes
    reference: Reference
    segments: int
    libraries: Sequence[Path]
    budget_mb: int
    literal: bool  # whether Q/DQ must stay unfused

    def __call__(self) -> Callable[[Switches], float]:
        model = load_model(self.model) if isinstance(self.model, bytes) else self.model
        release_freed_memory()
        cached = CachedSegments(model, self.segments, self._open, self.budget_mb)
        if self.segments > 1:
            with cached.remembering(int(_CACHE_SHARE * (self.budget_mb << 20))):
                self.reference.fidelity(cached)
        return lambda on: self.reference.fidelity(cached, dict.fromkeys(on, np.array(True))).noise

    def _open(self, part: ir.Model) -> Session:
        # Every target rounds alike, and onnxruntime opens a model with many branches the quickest.
        options = session_options(optimize=not self.literal, libraries=self.libraries)
        return open_session(part, options if self.segments == 1 else without_arena(options))


def open_sweep(
    evaluator: Evaluator, model: ir.Model, segments: int, executor: Executor | None = None
) -> Callable[[Sequence[Switches]], dict[Switches, float]]:
    """Return a function that measures the noise at the outputs for each set of switches.

    The model runs in so many `segments`, of which those before a switch need not run again.
    """
    config, model = evaluator.task.config, evaluator.aligned(model)
    libraries, literal = config.custom_op_libraries, TARGETS[config.target].runtime.literal
    rest = evaluator.reference, segments, libraries, config.memory_budget_mb, literal
    run: Callable[[Sequence[Switches]], Iterator[tuple[Switches, float]]]
    if executor is not None and weight_bytes(model) < MOST_PROTO_BYTES:
        run = partial(run_on, executor, _Sweep(to_proto(model).SerializeToString(), *rest))
    else:
        at_once = 1 if evaluator.task.is_stream else len(chains_of(evaluator.sample.feeds))
        threads = max(core_count() // at_once, 1) if segments > 1 else 1
        run = partial(_run_here, _Sweep(model, *rest)(), threads)
    return lambda sets: dict(track(run(sets), "measure layers", config.progress, len(sets)))


def _run_here(
    measure: Callable[[Switches], float], threads: int, sets: Sequence[Switches]
) -> Iterator[tuple[Switches, float]]:
    with ThreadPoolExecutor(threads) as pool:
        yield from zip(sets, pool.map(measure, sets), strict=True)
