"""What was learned about the finished model, and the warnings that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..calibration import Histogram
from ..core.choices import Effort
from ..core.graphs import Feed, all_nodes
from ..core.op_ids import positions
from ..data.sample import spread
from ..judge.judging import Fidelity
from ..judge.sqnr import to_decibels
from ..plan import Plan
from ..planning import Problem
from ..tuning import blame

_BLAMING_FEEDS = 4
_NAMED_OPS = 3
_WORTH_NAMING = 0.1  # of the worst op's noise
_SLOWER = 0.95  # above this, a loss is within the noise of a timing
_RANDOM_OPS = ("Bernoulli", "Multinomial", "Random")  # how their names start


@dataclass(frozen=True)
class Findings:
    """`fidelity` was measured on `feeds`, and is None if there were none.

    `held_out` says whether tuning was kept from those feeds. `speedup` is None if nothing was
    timed. `scores` are the user's metric for the float and the INT8 model.
    """

    problem: Problem
    plan: Plan
    histograms: Mapping[str, Histogram] = field(default_factory=dict)
    feeds: Sequence[Feed] = ()
    held_out: bool = False
    state_links: Mapping[str, str] = field(default_factory=dict)
    fidelity: Fidelity | None = None
    speedup: float | None = None
    scores: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def noise_by_op(self) -> dict[str, float]:
        """What each quantized layer alone adds at the outputs. Measured when first asked for."""
        if not self.feeds:
            return {}
        judge = self.problem.judge(self.feeds[0])
        feeds = self.feeds if judge.links else spread(self.feeds, _BLAMING_FEEDS)
        judge.keep_only(feeds)
        return blame(self.problem, self.plan, judge, feeds)

    @cached_property
    def warnings(self) -> list[str]:
        found = (self._blank_data(), self._inaccuracy(), self._slowness(), self._no_gain())
        return [message for message in found if message]

    def _blank_data(self) -> str:
        values = [value for feed in self.feeds for value in feed.values()]
        blank = (
            isinstance(v, np.ndarray) and v.dtype.kind in "biuf" and not v.any() for v in values
        )
        if not values or not all(blank):
            return ""
        return (
            "The batches that the result was checked on are empty or all zero, so its SQNR says "
            "nothing about real inputs. Warm up on real data."
        )

    def _inaccuracy(self) -> str:
        config = self.problem.config
        if self.scores is not None:
            drop = self.scores[0] - self.scores[1]
            if drop <= (config.max_drop or 0):
                return ""
            miss = f"Your metric drops by {drop:.3g}, more than max_drop={config.max_drop:g}."
        elif self.fidelity is not None and self.fidelity.sqnr_db < config.min_sqnr_db:
            types = (node.op_type for node in all_nodes(self.problem.model))
            if random := next((each for each in types if each.startswith(_RANDOM_OPS)), None):
                return (
                    f"The outputs reach only {self.fidelity.sqnr_db:.1f} dB SQNR, but {random} "
                    "makes them differ on every run, which misleads tuning and the check. Make "
                    'the noise an input of the model, or use effort="fast" and check it yourself.'
                )
            miss = (
                f"The INT8 model's outputs reach only {self.fidelity.sqnr_db:.1f} dB SQNR, below "
                f"min_sqnr_db={config.min_sqnr_db:g}."
            )
        else:
            return ""
        worst = sorted(self.noise_by_op.items(), key=lambda item: -item[1])[:_NAMED_OPS]
        worst = [(name, noise) for name, noise in worst if noise >= _WORTH_NAMING * worst[0][1] > 0]
        named = ", ".join(f"{name!r} ({to_decibels(noise):.1f} dB)" for name, noise in worst)
        ids = ", ".join(repr(self.op_id(name)) for name, _ in worst)
        advice = f" The worst ops, each quantized alone: {named}. Try excluded_op_ids={{{ids}}}."
        tuning = (
            ""
            if config.effort is Effort.BALANCED
            else ' With effort="balanced", tuning chooses safer forms.'
        )
        return miss + (advice if worst else "") + tuning

    def op_id(self, name: str) -> int | str:
        """The ID by which a config reaches the op that the plan calls `name`."""
        ids = positions(self.problem.ops[name].node)
        own_names = [self.problem.source.ops[position].name for position in ids]
        return name if name in own_names or not ids else ids[0]

    def _slowness(self) -> str:
        integer = any(op.form.is_integer for op in self.plan.ops)
        if self.speedup is None or self.speedup >= _SLOWER or not integer:
            return ""
        return (
            f"The INT8 model runs at {self.speedup:.2f} times the float model's speed. Rules, "
            "overrides or scales keep ops on integer kernels that lose here; remove them to let "
            "tuning choose."
        )

    def _no_gain(self) -> str:
        if any(op.weights for op in self.plan.ops) or self.problem.fixed:
            return ""
        reasons = [op.reason for op in self.plan.ops if self.problem.ops[op.name].weights]
        why = f"first layer: {reasons[0]}" if reasons else "it has no float32 weight to quantize"
        return f"No op was quantized ({why}). result.plan gives each op's reason."
