"""`quantize`, and the order of its stages."""

import logging
import math
import warnings
from collections import deque
from typing import Any

import onnx_ir as ir

from ..calibration import Histogram, collect
from ..config import QuantizerConfig, own_config
from ..core.choices import Effort
from ..core.errors import ConfigError, DataError, QuantizerWarning
from ..core.graphs import Feed, name_of
from ..core.loading import ModelSource
from ..data.sample import Sample
from ..forms import emit
from ..passes.source import apply_steps, load_source, open_source, run_passes
from ..plan import Plan
from ..planning import (
    Problem,
    Ranges,
    first_forms,
    needs_data,
    plan_model,
    pose_problem,
    tensors_to_observe,
)
from ..propagation import QuantParams
from ..report.findings import Findings
from ..runtime.sessions import core_count
from ..runtime.state_links import check_links
from ..tuning import Tuned, equalize, tune
from .calibrating import check_calibration, open_warmup
from .dump import dump
from .result import QuantizedModel
from .saved_calibration import Calibration

logger = logging.getLogger(__name__)

_CHECKING_FEEDS, _TUNING_FEEDS = 4, 128
_HELD_OUT = 4  # one feed in so many is kept from the search


def quantize(
    model: ModelSource, config: QuantizerConfig | Plan | None = None, warmup_batches: Any = None
) -> QuantizedModel:
    """Quantize a model, given as a path, bytes or a ModelProto, which is left unchanged.

    A `Calibration` may stand for the batches; tuning then takes its feeds from `warmup_data`.
    With a `Plan` in place of the config, it makes that plan's file again, and needs no data.
    """
    if isinstance(config, Plan):
        return _replay(model, config)
    config = own_config(config)
    problem, histograms, feeds = _gather(model, config, warmup_batches)
    quantized, findings = _finish(problem, Ranges(histograms, config.percentile), feeds)
    dump(quantized, "3-quantized", config)
    if isinstance(warmup_batches, Calibration) and not feeds and config.effort is not Effort.FAST:
        warnings.warn(
            'A Calibration alone gives the file of effort="fast", unchecked. To tune and check it, '
            "also set warmup_data.",
            QuantizerWarning,
            stacklevel=2,
        )
    for message in findings.warnings:
        warnings.warn(message, QuantizerWarning, stacklevel=2)
    return _result(quantized, findings)


def _gather(
    model: ModelSource, config: QuantizerConfig, batches: Any
) -> tuple[Problem, dict[str, Histogram], list[Feed]]:
    """The prepared model, its histograms, and a sample of the feeds."""
    calibration = batches if isinstance(batches, Calibration) else None
    if isinstance(config.warmup_data, Calibration):
        raise ConfigError("Pass a Calibration in place of the batches, and feeds as warmup_data.")
    if calibration is None:
        source = load_source(model)
    else:
        source = open_source(model)
        check_calibration(calibration, source, config)
        source = apply_steps(source, calibration.steps[:1])
    check_links(source.model.graph, config.state_links or {})
    dump(source.model, "1-prepared", config)
    warmup = open_warmup(None if calibration else batches, source, config)
    if calibration is None:
        source = run_passes(source, config, warmup.first)
    else:
        source = apply_steps(source, calibration.steps[1:])
    dump(source.model, "2-rewritten", config)
    problem = pose_problem(source, config)
    sample = Sample(_TUNING_FEEDS if config.effort is Effort.BALANCED else _CHECKING_FEEDS)
    if calibration is not None:
        deque(sample.watch(warmup), maxlen=0)
        return problem, calibration.histograms, sample.feeds
    layers = first_forms(problem)
    if not warmup.first and needs_data(problem, layers):
        warmup.require()
    observer = problem.observer(tensors_to_observe(problem, layers))
    return problem, collect(sample.watch(warmup), observer, core_count()), sample.feeds


def _finish(problem: Problem, ranges: Ranges, feeds: list[Feed]) -> tuple[ir.Model, Findings]:
    """Plan, tune if the effort says so, emit, and check the result."""
    plan = plan_model(problem, ranges, first_forms(problem))
    notes: tuple[str, ...]
    if not feeds:
        if problem.config.metric is not None:
            raise DataError("metric steers tuning, which needs batches. Set warmup_data.")
        notes = ("There was no warm-up data, so the result is neither tuned nor checked.",)
        return emit(problem.model, plan), Findings(problem, plan, ranges.histograms, notes=notes)
    judge = problem.judge(feeds[0])
    sampled, feeds = len(feeds), judge.sound_feeds(feeds)
    held_out, notes = feeds[_HELD_OUT - 1 :: _HELD_OUT], ()
    if len(feeds) < sampled:
        notes = ("Batches with NaN or infinities were left out of tuning and of the check.",)
    if problem.config.effort is Effort.FAST:
        tuned, held_out = Tuned(plan, emit(problem.model, plan)), []
    else:
        searched = [feed for i, feed in enumerate(feeds, 1) if i % _HELD_OUT]
        problem, ranges = equalize(problem, ranges, plan, searched)
        tuned = tune(problem, ranges, judge, searched)
        if not held_out:
            notes += (f"Under {_HELD_OUT} batches, the result is checked on those that tuned it.",)
            logger.info(notes[-1])
    checked = held_out or feeds
    fidelity = judge.fidelity(judge.open(tuned.model, 1), checked)
    return tuned.model, Findings(
        problem,
        tuned.plan,
        ranges.histograms,
        checked,
        bool(held_out),
        judge.links,
        fidelity,
        tuned.speedup,
        tuned.scores,
        notes,
    )


def _result(quantized: ir.Model, findings: Findings) -> QuantizedModel:
    scales = _named_scales(findings.problem, findings.plan)
    return QuantizedModel(ir.to_proto(quantized), findings.plan, scales, findings)


def _replay(model: ModelSource, plan: Plan) -> QuantizedModel:
    source = open_source(model)
    if source.fingerprint != plan.fingerprint:
        raise ConfigError("The plan was made for another model. Quantize this one from its data.")
    config = QuantizerConfig(target=plan.target, custom_ops=plan.custom_ops)
    problem = pose_problem(apply_steps(source, plan.steps), config)
    for name, mark in plan.weight_marks.items():
        if not math.isclose(problem.weight_marks.get(name, math.nan), mark, rel_tol=1e-4):
            raise ConfigError(
                f"The plan's steps no longer give {name!r} the weights that the plan was made "
                "for. Quantize the model again from its data."
            )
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
