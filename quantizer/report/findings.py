"""What was learned about the finished model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..calibration import Histogram
from ..core.op_ids import positions
from ..data.sample import Sample
from ..judge.fidelity import Fidelity
from ..judge.judging import Judge
from ..plan import Plan
from ..planning import Problem
from ..runtime.clock import Timing
from ..tuning import blame

_BLAMING_FEEDS = 4


@dataclass(frozen=True)
class Check:
    """`fidelity` was measured on `sample`. `held_out` says whether tuning was kept from that."""

    judge: Judge
    sample: Sample
    held_out: bool
    fidelity: Fidelity
    timed: Sample


@dataclass(frozen=True)
class Findings:
    """Without data there is no `check`. `scores` are the user's metric, for float and for INT8."""

    problem: Problem
    plan: Plan
    histograms: Mapping[str, Histogram] = field(default_factory=dict)
    check: Check | None = None
    timing: Timing | None = None
    scores: tuple[float, float] | None = None
    skipped_repairs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @cached_property
    def noise_by_op(self) -> dict[str, float]:
        """What each quantized layer alone adds at the outputs. Measured when first asked for."""
        if self.check is None:
            return {}
        judge, sample = self.check.judge, self.check.sample
        sample = sample if judge.links else sample.spread(_BLAMING_FEEDS)
        judge.release(kept=sample)
        return blame(self.problem, self.plan, judge, sample)

    def op_id(self, name: str) -> int | str:
        """The ID by which a config reaches the op that the plan calls `name`."""
        ids = positions(self.problem.ops[name].node)
        own_names = [self.problem.source.ops[position].name for position in ids]
        return name if name in own_names or not ids else ids[0]
