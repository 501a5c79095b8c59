"""`quantize`, and the order of its stages."""

import math
import re
import warnings
from concurrent.futures import Executor
from typing import Any

import onnx_ir as ir

from ..config import QuantizerConfig, own_config
from ..core.choices import Effort, Form
from ..core.depot import Depot, page_out
from ..core.errors import ConfigError, DataError, QuantizerWarning
from ..core.graphs import name_of
from ..core.loading import ModelSource
from ..core.protos import to_proto
from ..forms import emit
from ..passes.source import apply_steps, open_source
from ..plan import Plan
from ..planning import (
    Problem,
    Ranges,
    first_forms,
    plan_model,
    pose_problem,
)
from ..report.findings import Check, Findings
from ..report.remarks import find_warnings
from ..runtime.crew import check_executor
from ..runtime.sessions import Session
from ..tuning import Tuned, equalize, judged_first_forms, try_speed_passes, tune
from .baseline import Baseline
from .dump import dump
from .gathering import gather, is_timed
from .named_scales import named_scales
from .result import QuantizedModel
from .saved_calibration import Calibration

_FEWEST_TO_SPLIT = 4  # batches, for some to be kept from the search
_ENOUGH_TO_LEARN = 24  # batches, for the judge to learn the outputs' parts from


def quantize(
    model: ModelSource,
    config: QuantizerConfig | Plan | None = None,
    warmup_batches: Any = None,
    *,
    executor: Executor | None = None,
) -> QuantizedModel:
    """Quantize a model, given as a path, bytes or a ModelProto, which is left unchanged.

    A `Calibration` may stand for the batches; tuning then takes its feeds from `warmup_data`.
    With a `Plan` in place of the config, it makes that plan's file again, and needs no data.
    An `executor` runs the batches of calibration and tuning's trials of single layers.
    """
    if isinstance(config, Plan):
        return _replay(model, config)
    config = own_config(config)
    check_executor(executor)
    with Depot() as depot:
        quantized, findings = _finish(model, config, warmup_batches, executor, depot)
        messages = list(find_warnings(findings))  # which may run the model again
    dump(quantized, "3-quantized", config)
    if (
        isinstance(warmup_batches, Calibration)
        and not findings.check
        and config.effort is not Effort.FAST
    ):
        warnings.warn(
            'A Calibration alone gives the file of effort="fast", unchecked. To tune and check it, '
            "also set warmup_data.",
            QuantizerWarning,
            stacklevel=2,
        )
    for message in messages:
        warnings.warn(message, QuantizerWarning, stacklevel=2)
    return _result(quantized, findings)


def _finish(
    model: ModelSource,
    config: QuantizerConfig,
    batches: Any,
    executor: Executor | None,
    depot: Depot,
) -> tuple[ir.Model, Findings]:
    """Plan, tune if the effort says so, emit, and check the result."""
    problem, data = gather(model, config, batches, depot, executor)
    notes = list(data.notes)
    ranges = Ranges(data.histograms, problem.config.percentile)
    if not data.sample:
        if problem.config.metric is not None:
            raise DataError("metric steers tuning, which needs batches. Set warmup_data.")
        notes.append("There was no warm-up data, so the result is neither tuned nor checked.")
        tuned = _by_rules(problem, ranges)
        return tuned.model, Findings(problem, tuned.plan, ranges.histograms, notes=tuple(notes))
    baseline = None
    if is_timed(problem.config):
        problem, ranges = try_speed_passes(problem, ranges, data.sample, data.timed)
        dump(problem.model, "2-rewritten", problem.config)
        depot.take_in(problem.model)
    searched = checked = data.sample
    if problem.config.effort is Effort.BALANCED:
        if len(data.sample) >= _FEWEST_TO_SPLIT:
            searched, checked = data.sample.split()
        else:
            notes.append(
                f"Under {_FEWEST_TO_SPLIT} batches, the result is checked on those that tuned it."
            )
    held_out = checked is not searched
    # The float model runs on those anyway.
    judge = problem.judge(checked if len(checked) >= _ENOUGH_TO_LEARN else data.sample)
    # A scale that spans the batch is coarser on a whole one.
    checked = checked.plus(data.uncut)
    judge.foresee(checked)
    if problem.config.effort is Effort.FAST:
        plan = plan_model(problem, ranges, judged_first_forms(problem, ranges, judge, data.sample))
        tuned = Tuned(plan, emit(problem.model, plan))
    else:
        problem, ranges = equalize(problem, ranges, judge, searched)
        depot.take_in(problem.model)
        if is_timed(problem.config):
            baseline = Baseline(data.original, problem, data.timed, notes.append)
        tuned = tune(problem, ranges, judge, searched, data.timed, baseline, executor)
    float_speedup = baseline.float_speedup if baseline else None
    del baseline  # and its session
    judge.prepare()
    session = judge.session(tuned.model)
    fidelity = judge.fidelity(session, checked)
    judge.foresee()
    judge.prepare()
    return tuned.model, Findings(
        problem,
        tuned.plan,
        ranges.histograms,
        Check(
            judge,
            checked,
            held_out,
            fidelity,
            data.timed,
            _integer_layers(problem, tuned.plan, session),
        ),
        tuned.timing,
        tuned.scores,
        tuned.skipped,
        tuple(notes),
        float_speedup,
        tuned.seen,
    )


def _by_rules(problem: Problem, ranges: Ranges) -> Tuned:
    plan = plan_model(problem, ranges, first_forms(problem))
    return Tuned(plan, emit(problem.model, plan))


def _integer_layers(problem: Problem, plan: Plan, session: Session) -> dict[str, bool] | None:
    if (ask := problem.target.runtime.integer_ops) is None:
        return None
    found = ask(session)
    # The runtime adds to a name as it rewrites the node, and names a last node after its output.
    found |= {re.sub(r"(/WithoutBiases|_original)+$", "", name) for name in found}
    return {
        op.name: not found.isdisjoint([op.name, *map(name_of, problem.ops[op.name].outputs)])
        for op in plan.ops
        if op.weights and op.form is Form.STATIC
    }


def _result(quantized: ir.Model, findings: Findings) -> QuantizedModel:
    scales = named_scales(findings.problem, findings.plan)
    proto = to_proto(quantized)
    page_out(findings.problem.model)
    return QuantizedModel(proto, findings.plan, scales, findings)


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
