"""Without tuning, the weights of ops that are no layers by type still need the judge's consent.

Such a constant may be a table of anchors or of angles, which rounding harms far more than a layer.
"""

from ..core.choices import Form
from ..data.sample import Sample
from ..forms import emit
from ..judge.judging import Judge
from ..ops.layers.any_op import ANY_OP
from ..plan import OpPlan
from ..planning import Problem, Ranges, first_forms, plan_layer, plan_model

_MARGIN_DB, _CLEAR_DB = 10, 3


def judged_first_forms(
    problem: Problem, ranges: Ranges, judge: Judge, sample: Sample
) -> dict[str, OpPlan]:
    def decibels(layers: dict[str, OpPlan]) -> float:
        model = emit(problem.model, plan_model(problem, ranges, layers))
        return judge.fidelity(judge.session(model), sample).sqnr_db

    stored = first_forms(problem)
    others = [
        op for op in problem.layers if op.layer is ANY_OP and not problem.wishes[op.name].form
    ]
    if not others or (found := decibels(stored)) >= problem.config.min_sqnr_db + _MARGIN_DB:
        return stored
    reason = f"storing such weights would hold the outputs to {found:.0f} dB"
    kept = stored | {op.name: plan_layer(problem, op, Form.FLOAT, reason) for op in others}
    return kept if decibels(kept) > found + _CLEAR_DB else stored
