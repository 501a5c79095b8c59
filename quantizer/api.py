"""The entry points, and the order of the stages."""

import logging
import warnings
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import onnx_ir as ir

from .calibration import collect
from .choices import Effort
from .config import QuantizerConfig
from .dump import dump
from .emit import emit
from .errors import ConfigError, DataError, QuantizerWarning
from .feeds import count_feeds, read_feeds
from .findings import Findings
from .graphs import Feed, name_of
from .judge import Judge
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
from .runtime import core_count
from .sample import Sample
from .source import equalize_source, load_source, replay_source, rewrite_source
from .streaming import check_links
from .tuning import Tuned, equalize, tune

logger = logging.getLogger(__name__)

_REWRITE_FEEDS, _CHECKING_FEEDS, _TUNING_FEEDS = 2, 4, 128
_HELD_OUT = 4  # one feed in so many is kept from the search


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
    check_links(source.model.graph, config.state_links or {})
    dump(source.model, "1-prepared", config)
    shape = (source.model.graph.inputs, config.warmup_batch_size)
    feeds = iter(()) if data is None else read_feeds(data, *shape)
    first = list(islice(feeds, _REWRITE_FEEDS))
    problem = pose_problem(rewrite_source(source, config, first), config)
    dump(problem.model, "2-rewritten", config)
    layers = first_forms(problem)
    if not first and (data is not None or needs_data(problem, layers)):
        raise DataError("There are no warm-up batches. Pass warmup_batches, or set warmup_data.")
    sample = Sample(_TUNING_FEEDS if config.effort is Effort.BALANCED else _CHECKING_FEEDS)
    total = count_feeds(data, *shape) if first else 0
    feeds = track(sample.watch(chain(first, feeds)), "calibrate", config.progress, total)
    observer = Observer(problem.model, tensors_to_observe(problem, layers), config)
    ranges = Ranges(collect(feeds, observer, core_count()), config.percentile)
    del observer
    quantized, findings = _finish(
        problem, ranges, plan_model(problem, ranges, layers), sample.feeds
    )
    dump(quantized, "3-quantized", config)
    for message in findings.warnings:
        warnings.warn(message, QuantizerWarning, stacklevel=2)
    return _result(quantized, findings)


def _finish(
    problem: Problem, ranges: Ranges, plan: Plan, feeds: list[Feed]
) -> tuple[ir.Model, Findings]:
    """Tune the plan if the effort says so, emit it, and check the result."""
    notes: tuple[str, ...]
    if not feeds:
        notes = ("There was no warm-up data, so the result is neither tuned nor checked.",)
        return emit(problem.model, plan), Findings(problem, plan, ranges.histograms, notes=notes)
    judge = Judge(problem.model, problem.config, feeds[0])
    held_out, notes = feeds[_HELD_OUT - 1 :: _HELD_OUT], ()
    if problem.config.effort is Effort.FAST:
        tuned, held_out = Tuned(plan, emit(problem.model, plan)), []
    else:
        searched = [feed for i, feed in enumerate(feeds, 1) if i % _HELD_OUT]
        problem, ranges = equalize(problem, ranges, plan, searched)
        tuned = tune(problem, ranges, judge, searched)
        if not held_out:
            notes = (f"Under {_HELD_OUT} batches, the result is checked on those that tuned it.",)
            logger.info(notes[0])
    checked = held_out or feeds
    fidelity = judge.fidelity(judge.open(tuned.model), checked)
    return tuned.model, Findings(
        problem,
        tuned.plan,
        ranges.histograms,
        checked,
        bool(held_out),
        judge.links or {},
        fidelity,
        tuned.speedup,
        tuned.scores,
        notes,
    )


def _result(quantized: ir.Model, findings: Findings) -> QuantizedModel:
    scales = _named_scales(findings.problem, findings.plan)
    return QuantizedModel(ir.to_proto(quantized), findings.plan, scales, findings)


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
    if (config.metric is None) != (config.max_drop is None):
        raise ConfigError("metric and max_drop work together. Set both, or neither.")
    if config.metric is not None and config.effort is Effort.FAST:
        raise ConfigError('metric steers tuning, which effort="fast" skips. Use "balanced".')
    return replace(config)


def _replay(model: ModelSource, plan: Plan) -> QuantizedModel:
    source = load_source(model)
    if source.fingerprint != plan.fingerprint:
        raise ConfigError("The plan was made for another model. Quantize this one from its data.")
    config = QuantizerConfig(target=plan.target, custom_ops=plan.custom_ops)
    source = equalize_source(replay_source(source, plan.rewrites), plan.equalization)
    problem = pose_problem(source, config)
    notes = ("This model was made from a saved plan, without data, so it was not checked again.",)
    return _result(emit(problem.model, plan), Findings(problem, plan, notes=notes))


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
