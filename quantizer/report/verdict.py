"""Gathers the facts that a report opens with."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import onnx

from ..core.choices import Form
from ..data.feeds.specs import specs_of
from ..evaluation.fidelity import Score
from ..evaluation.sqnr import to_decibels
from ..graph.basics import MICROSOFT
from ..graph.checks import bodies
from ..io.loading import model_size
from ..passes.speed import SPEED_PASSES
from ..plan import OpPlan
from ..runtime.clock import KindTiming
from ..runtime.cpu import describe_cpu
from ..runtime.releases import oldest_onnxruntime
from .findings import Findings, StoredFacts
from .leftover_weights import FloatWeights, float_weights
from .remarks import find_notes, find_warnings, no_gain


@dataclass(frozen=True)
class OutputVerdict:
    """Holds one output's fidelity. `judged_db`, which counts, is the figure of `worst_part`."""

    name: str
    sqnr_db: float | None
    judged_db: float | None
    agreement: float | None
    worst_part: str


@dataclass(frozen=True)
class PassVerdict:
    """Says what became of a speed pass. `gain` is the INT8 model's estimated speedup from it."""

    name: str
    meaning: str
    edits: int
    gain: float | None
    kept: bool
    reason: str


@dataclass(frozen=True)
class Verdict:
    """Holds a report's facts as plain values for JSON. None stands for what was not measured."""

    float_bytes: int
    int8_bytes: int
    memory: dict[str, int] | None  # bytes that the float and the INT8 session take
    speedup: float | None
    float_speedup: float | None  # what the passes give the float model, which is in `speedup` too
    calls: list[KindTiming]  # the speed of each kind
    speed_passes: list[PassVerdict]
    threads: int
    cpu: str
    target: str
    sqnr_db: float | None
    outputs: list[OutputVerdict]
    passed: bool | None
    checked_batches: int
    held_out_batches: int  # of those: they set no range, and tuned nothing
    held_out: bool  # whether all are
    check_data: bool  # whether they came as that, and not from the warm-up
    checked_sizes: dict[str, list[list[int]]]  # for inputs of free size: each axis from, to
    metric: dict[str, float | None] | None
    layers: dict[str, int]  # how many took each form
    float_weights: list[FloatWeights]
    integer_layers: dict[str, bool] | None  # for each static one, if the target's runtime tells
    oldest_onnxruntime: str | None
    onnxruntime_only_ops: dict[str, int]
    batch_dependent_ops: int
    state_links: dict[str, str]
    warnings: list[str]
    notes: list[str]


def reach_verdict(model: onnx.ModelProto, findings: Findings) -> Verdict:
    check, scores, timing = findings.check, findings.scores, findings.timing
    fidelity = check and check.fidelity
    forms = Counter(layer.form for layer in layers_of(findings))
    nodes = (node for body in bodies(model) for node in body.node)
    own_ops = Counter(node.op_type for node in nodes if node.domain.startswith(MICROSOFT))
    return Verdict(
        float_bytes=findings.graph.source.size,
        int8_bytes=model_size(model),
        memory=findings.memory,
        speedup=_number(timing.speedup) if timing else None,
        float_speedup=_number(findings.float_speedup),
        calls=list(timing.kinds) if timing else [],
        speed_passes=list(_speed_passes(findings)),
        threads=findings.graph.config.threads,
        cpu=describe_cpu(),
        target=findings.plan.target.value,
        sqnr_db=_number(fidelity.sqnr_db) if fidelity and fidelity.worst else None,
        outputs=list(map(_output, fidelity.scores.values())) if fidelity else [],
        passed=check.passed if check and check.fidelity.worst else None,
        checked_batches=len(check.data.sample) if check else 0,
        held_out_batches=check.data.held_out if check else 0,
        held_out=bool(check and check.data.held_out == len(check.data.sample)),
        check_data=bool(check and check.data.is_given),
        checked_sizes=_checked_sizes(findings),
        metric={"float": _number(scores[0]), "int8": _number(scores[1])} if scores else None,
        layers={form.value: forms[form] for form in Form if forms[form]},
        float_weights=float_weights(findings),
        integer_layers=check.integer_layers if check else None,
        oldest_onnxruntime=oldest_onnxruntime(model),
        onnxruntime_only_ops=dict(own_ops),
        batch_dependent_ops=sum(op.batch_dependent for op in findings.plan.ops),
        state_links=dict(findings.statistics.links),
        warnings=find_warnings(findings),
        notes=list(find_notes(findings)),
    )


def _checked_sizes(findings: Findings) -> dict[str, list[list[int]]]:
    specs = specs_of(findings.graph.model.graph.inputs)
    free = {s.name for s in specs if s.dims is None or any(isinstance(d, str) for d in s.dims)}
    sizes = findings.check.data.sample.sizes() if findings.check else {}
    return {name: list(map(list, axes)) for name, axes in sizes.items() if axes and name in free}


def _speed_passes(findings: Findings) -> Iterator[PassVerdict]:
    meanings = {each.name: each.meaning for each in SPEED_PASSES}
    for step in findings.plan.steps:
        if step.name in meanings:
            edits, gain = sum(map(len, step.args["edits"])), step.args.get("gain")
            yield PassVerdict(
                step.name, meanings[step.name], edits, gain, not step.refusal, step.refusal
            )


def _output(score: Score) -> OutputVerdict:
    tally = score.tally
    if score.noise is None:
        return OutputVerdict(score.label, None, None, None, "")
    judged = _number(to_decibels(score.noise))
    plain = _number(tally.sqnr_db) if tally.is_float else judged
    return OutputVerdict(score.label, plain, judged, tally.agreement, score.part)


def layers_of(findings: Findings) -> list[OpPlan]:
    """Return the ops that have weights, whether or not those were quantized, in running order."""
    stored = findings.stored
    names = set(stored.layers) if stored else {op.name for op in findings.graph.layers}
    return [op for op in findings.plan.ops if op.weights or op.name in names]


def facts_to_store(findings: Findings) -> StoredFacts:
    """Return what the report of a replay needs to know of the optimized float graph."""
    layers = [op.name for op in layers_of(findings)]
    return StoredFacts(layers, list(map(asdict, float_weights(findings))), no_gain(findings))


def _number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
