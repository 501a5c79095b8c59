"""The entry points, and the order of the stages."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from .calibration import collect
from .config import QuantizerConfig
from .emit import emit
from .errors import DataError, QuantizerWarning
from .feeds import count_feeds, read_feeds
from .fidelity import Tally
from .graphs import Feed, name_of
from .loading import ModelSource, load_model
from .observer import Observer
from .op_ids import positions, tag_ops
from .plan import Plan
from .planning import Problem, Ranges, first_forms, plan_model, pose_problem, tensors_to_observe
from .prepare import prepare
from .progress import track
from .propagation import QuantParams
from .result import QuantizedModel
from .runtime import core_count, open_session, run, session_options
from .sample import Sample


def quantize(
    model: ModelSource, config: QuantizerConfig | None = None, warmup_batches: Any = None
) -> QuantizedModel:
    """Quantize a model, given as a path, bytes or a ModelProto, which is left unchanged."""
    config = replace(config) if config else QuantizerConfig()
    problem = _pose(model, config)
    data = config.warmup_data if warmup_batches is None else warmup_batches
    layers = first_forms(problem)
    source = (
        data if data is not None else [],
        problem.model.graph.inputs,
        config.warmup_batch_size,
    )
    sample = Sample(4)
    feeds = track(
        sample.watch(read_feeds(*source)), "calibrate", config.progress, count_feeds(*source)
    )
    observer = Observer(problem.model, tensors_to_observe(problem, layers), config)
    histograms = collect(feeds, observer, core_count())
    if not sample.seen:
        raise DataError("There are no warm-up batches. Pass warmup_batches, or set warmup_data.")
    plan = plan_model(problem, Ranges(histograms, config.percentile), layers)
    quantized = emit(problem.model, plan)
    _check(problem, quantized, sample.feeds)
    return QuantizedModel(ir.to_proto(quantized), plan, _named_scales(problem, plan))


def _pose(source: ModelSource, config: QuantizerConfig) -> Problem:
    model = load_model(source)
    source_ops = tag_ops(model)
    return pose_problem(prepare(model), source_ops, config)


def _check(problem: Problem, quantized: ir.Model, feeds: list[Feed]) -> None:
    sessions = [open_session(m, session_options()) for m in (problem.model, quantized)]
    tallies = [Tally() for _ in quantized.graph.outputs]
    for feed in feeds:
        for tally, *outputs in zip(tallies, *(run(s, feed) for s in sessions), strict=True):
            tally.add(*outputs)
    worst = min(tally.sqnr_db for tally in tallies)
    if worst < problem.config.min_sqnr_db:
        warnings.warn(
            f"The INT8 model's SQNR is only {worst:.1f} dB.", QuantizerWarning, stacklevel=3
        )


def _named_scales(problem: Problem, plan: Plan) -> dict[str, QuantParams]:
    scales = dict(plan.scales)
    for layer in plan.ops:
        for connection, params in layer.weights.items():
            scales[name_of(problem.ops[layer.name].weights[connection])] = params
    return scales


@dataclass(frozen=True)
class OpInfo:
    """One node of the user's graph. Its `id` and its `name` both work as an op ID."""

    id: int
    name: str
    op_type: str
    quantizable: bool


def list_ops(model: ModelSource) -> list[OpInfo]:
    """Every node: those of the main graph first, then those of each subgraph."""
    loaded = load_model(model)
    source_ops = tag_ops(loaded)
    problem = pose_problem(prepare(loaded), source_ops, QuantizerConfig())
    able = {p for op in problem.ops.values() if op.role for p in positions(op.node)}
    return [OpInfo(op.position, op.name, op.op_type, op.position in able) for op in source_ops]
