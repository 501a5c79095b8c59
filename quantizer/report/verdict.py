"""The facts that a report opens with. Finding them runs no model."""

import math
from collections import Counter
from dataclasses import dataclass

import onnx

from ..core.choices import Form
from ..core.graphs import MICROSOFT
from ..core.loading import model_size
from ..core.model_checks import bodies
from ..judge.sqnr import to_decibels
from ..plan import OpPlan
from ..runtime.cpu import describe_cpu
from .findings import Findings


@dataclass(frozen=True)
class OutputVerdict:
    """`judged_db` is what counts: lower than `sqnr_db` if logits fare worse once centred."""

    name: str
    sqnr_db: float | None
    judged_db: float | None
    agreement: float | None


@dataclass(frozen=True)
class Verdict:
    """Plain values that JSON can hold. None stands for what was not measured."""

    float_bytes: int
    int8_bytes: int
    speedup: float | None
    threads: int
    cpu: str
    target: str
    sqnr_db: float | None
    outputs: list[OutputVerdict]
    checked_batches: int
    held_out: bool
    metric: dict[str, float | None] | None
    layers: dict[str, int]  # how many took each form
    onnxruntime_only_ops: dict[str, int]
    batch_dependent_ops: int
    state_links: dict[str, str]
    warnings: list[str]
    notes: list[str]


def reach_verdict(model: onnx.ModelProto, findings: Findings) -> Verdict:
    fidelity, scores = findings.fidelity, findings.scores
    forms = Counter(layer.form for layer in layers_of(findings))
    nodes = (node for body in bodies(model) for node in body.node)
    return Verdict(
        float_bytes=findings.problem.source.size,
        int8_bytes=model_size(model),
        speedup=_number(findings.speedup),
        threads=findings.problem.config.threads,
        cpu=describe_cpu(),
        target=findings.plan.target.value,
        sqnr_db=_number(fidelity.sqnr_db) if fidelity else None,
        outputs=[
            OutputVerdict(
                name, _number(tally.sqnr_db), _number(to_decibels(tally.noise)), tally.agreement
            )
            for name, tally in (fidelity.outputs if fidelity else {}).items()
        ],
        checked_batches=len(findings.feeds),
        held_out=findings.held_out,
        metric={"float": _number(scores[0]), "int8": _number(scores[1])} if scores else None,
        layers={form.value: forms[form] for form in Form if forms[form]},
        onnxruntime_only_ops=dict(
            Counter(node.op_type for node in nodes if node.domain.startswith(MICROSOFT))
        ),
        batch_dependent_ops=sum(op.batch_dependent for op in findings.plan.ops),
        state_links=dict(findings.state_links),
        warnings=list(findings.warnings),
        notes=list(findings.notes),
    )


def layers_of(findings: Findings) -> list[OpPlan]:
    """The ops that have weights, whether or not those were quantized, in running order."""
    names = {op.name for op in findings.problem.layers}
    return [op for op in findings.plan.ops if op.weights or op.name in names]


def _number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
