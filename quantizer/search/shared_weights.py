"""Products that read one weight, as in the two branches of a decoder, take one form together.

Each form stores a weight in its own way, so that is what keeps the weight stored once.
"""

from collections import defaultdict
from collections.abc import Sequence

from ..ops.op import Family
from .candidates import Option, Unit


def join_shared_weights(units: Sequence[Unit]) -> list[Unit]:
    by_weight: dict[object, list[Unit]] = defaultdict(list)
    for unit in units:
        op = unit.ops[0]
        may_join = op.family is Family.PRODUCT and len(unit.ops) == 1 and not unit.settled
        by_weight[tuple(op.weights.values()) if may_join else unit].append(unit)
    return [sharers[0] if len(sharers) == 1 else _joined(sharers) for sharers in by_weight.values()]


def _joined(sharers: Sequence[Unit]) -> Unit:
    by_form = [{option.form: option for option in unit.options} for unit in sharers]
    options = [
        Option(
            [layer for own in by_form for layer in own[form].layers],
            sum(own[form].time for own in by_form),
            sum(own[form].size for own in by_form),
        )
        for form in by_form[0]
        if all(form in own for own in by_form)
    ]
    limit = next((unit.limit for unit in sharers if unit.limit), "")
    return Unit([op for unit in sharers for op in unit.ops], options, limit=limit)
