"""Runs probes: the float model with a few layers switched to their forms, here or on workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..core.progress import track
from ..data.sample import Sample
from ..data.sequences import chains_of
from ..evaluation.evaluator import Evaluator, Exam
from ..forms import emit_switchboard
from ..graph.basics import weight_bytes
from ..graph.protos import MOST_PROTO_BYTES, to_proto
from ..io.loading import load_model
from ..plan import OpPlan, Plan
from ..planning import FloatGraph
from ..runtime.cached_segments import CachedSegments
from ..runtime.memory import release_freed_memory
from ..runtime.sessions import Session, core_count, open_session, session_options, without_arena
from ..runtime.workers import run_on

_RELAY_SHARE = 1 / 4  # of the memory budget


@dataclass(frozen=True)
class _Probing:
    """A job whose task is the name of a switch, and gives the noise with that one on."""

    model: ir.Model | bytes
    exam: Exam
    parts: int
    libraries: Sequence[Path]
    budget_mb: int
    literal: bool  # whether Q/DQ must stay unfused

    def __call__(self) -> Callable[[str], float]:
        model = load_model(self.model) if isinstance(self.model, bytes) else self.model
        release_freed_memory()
        segments_cache = CachedSegments(model, self.parts, self._open, self.budget_mb)
        if self.parts > 1:
            with segments_cache.remembering(int(_RELAY_SHARE * (self.budget_mb << 20))):
                self.exam.fidelity(segments_cache)
        return lambda switch: self.exam.fidelity(segments_cache, {switch: np.array(True)}).noise

    def _open(self, part: ir.Model) -> Session:
        # Every target rounds alike, and onnxruntime opens a model with many branches the quickest.
        options = session_options(optimize=not self.literal, libraries=self.libraries)
        return open_session(part, options if self.parts == 1 else without_arena(options))


@dataclass(frozen=True)
class Prober:
    """`plan` has the scales of the static layers."""

    graph: FloatGraph
    plan: Plan
    evaluator: Evaluator
    executor: Executor | None = None

    def noises(self, probes: Sequence[Sequence[OpPlan]], feeds: Sample, parts: int) -> list[float]:
        """The model runs in so many `parts`, of which those before a probe need not run again."""
        if not probes:
            return []
        config = self.graph.config
        model, switches = emit_switchboard(self.graph.model, self.plan, probes)
        model, exam = self.evaluator.aligned(model), self.evaluator.exam(feeds)
        literal = self.graph.target.runtime.literal
        rest = exam, parts, config.custom_op_libraries, config.memory_budget_mb, literal
        if self.executor is not None and weight_bytes(model) < MOST_PROTO_BYTES:
            job = _Probing(to_proto(model).SerializeToString(), *rest)
            results = run_on(self.executor, job, switches)
            found = dict(track(results, "measure layers", config.progress, len(switches)))
            return [found[switch] for switch in switches]
        at_once = 1 if self.evaluator.links else len(chains_of(feeds.feeds))
        with ThreadPoolExecutor(max(core_count() // at_once, 1) if parts > 1 else 1) as pool:
            noises = pool.map(_Probing(model, *rest)(), switches)
            return list(track(noises, "measure layers", config.progress, len(switches)))
