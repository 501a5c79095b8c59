"""The entry points, and the order of the stages."""

import warnings
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import onnx_ir as ir

from .calibration import collect
from .config import QuantizerConfig
from .dump import dump
from .emit import emit
from .errors import ConfigError, DataError, QuantizerWarning
from .feeds import count_feeds, read_feeds
from .fidelity import Tally
from .graphs import Feed, name_of
from .loading import ModelSource
from .observer import Observer
from .op_ids import positions
from .plan import Plan
from .planning import (
    Problem,
    Ranges,
    first_forms,
    needs_data,
    plan_model,
    pose_problem,
    tensors_to_observe,
)
from .progress import track
from .propagation import QuantParams
from .result import QuantizedModel
from .runtime import core_count, open_session, run, session_options
from .sample import Sample
from .source import load_source, replay_source, rewrite_source

_REWRITE_FEEDS = 2


def quantize(
    model: ModelSource, config: QuantizerConfig | Plan | None = None, warmup_batches: Any = None
) -> QuantizedModel:
    """Quantize a model, given as a path, bytes or a ModelProto, which is left unchanged.

    With a `Plan` in place of the config, it makes that plan's file again, and needs no data.
    """
    if isinstance(config, Plan):
        return _replay(model, config)
    config = _own_config(config)
    data = config.warmup_data if warmup_batches is None else warmup_batches
    source = load_source(model)
    dump(source.model, "1-prepared", config)
    shape = (source.model.graph.inputs, config.warmup_batch_size)
    feeds = iter(()) if data is None else read_feeds(data, *shape)
    first = list(islice(feeds, _REWRITE_FEEDS))
    problem = pose_problem(rewrite_source(source, config, first), config)
    dump(problem.model, "2-rewritten", config)
    layers = first_forms(problem)
    if not first and (data is not None or needs_data(problem, layers)):
        raise DataError("There are no warm-up batches. Pass warmup_batches, or set warmup_data.")
    sample = Sample(4)
    feeds = track(
        sample.watch(chain(first, feeds)),
        "calibrate",
        config.progress,
        count_feeds(data, *shape) if first else 0,
    )
    observer = Observer(problem.model, tensors_to_observe(problem, layers), config)
    histograms = collect(feeds, observer, core_count())
    plan = plan_model(problem, Ranges(histograms, config.percentile), layers)
    quantized = emit(problem.model, plan)
    dump(quantized, "3-quantized", config)
    _check(problem, quantized, sample.feeds)
    return QuantizedModel(
        ir.to_proto(quantized), plan, _named_scales(problem, plan), config.custom_op_libraries
    )


def _own_config(config: object) -> QuantizerConfig:
    """A copy, which also checks the tables and sets that were edited in place."""
    if config is None:
        return QuantizerConfig()
    if not isinstance(config, QuantizerConfig):
        raise ConfigError(
            f"config must be a QuantizerConfig or a Plan, not a {type(config).__name__}. Pass "
            "data as warmup_batches=..., options as QuantizerConfig(**options), and a file as "
            "QuantizerConfig.load(path) or Plan.load(path)."
        )
    return replace(config)


def _replay(model: ModelSource, plan: Plan) -> QuantizedModel:
    source = load_source(model)
    if source.fingerprint != plan.fingerprint:
        raise ConfigError("The plan was made for another model. Quantize this one from its data.")
    config = QuantizerConfig(target=plan.target, custom_ops=plan.custom_ops)
    problem = pose_problem(replay_source(source, plan.rewrites), config)
    return QuantizedModel(
        ir.to_proto(emit(problem.model, plan)), plan, _named_scales(problem, plan)
    )


def _check(problem: Problem, quantized: ir.Model, feeds: list[Feed]) -> None:
    sessions = [
        open_session(m, session_options(libraries=problem.config.custom_op_libraries))
        for m in (problem.model, quantized)
    ]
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
    """A tied weight with scales along two axes has no one grid, so only the plan lists it."""
    scales, ambiguous = dict(plan.scales), set()
    for layer in plan.ops:
        for connection, params in layer.weights.items():
            name = name_of(problem.ops[layer.name].weights[connection])
            if name in scales and scales[name].axis != params.axis:
                ambiguous.add(name)
            scales[name] = params
    return {name: params for name, params in scales.items() if name not in ambiguous}


@dataclass(frozen=True)
class OpInfo:
    """One node of the user's graph. Its `id` and its `name` both work as an op ID."""

    id: int
    name: str
    op_type: str
    quantizable: bool


def list_ops(model: ModelSource) -> list[OpInfo]:
    """Every node: those of the main graph first, then those of each subgraph."""
    source = replay_source(load_source(model), ())
    problem = pose_problem(source, QuantizerConfig())
    able = {p for op in problem.ops.values() if op.role for p in positions(op.node)}
    return [OpInfo(op.position, op.name, op.op_type, op.position in able) for op in source.ops]
