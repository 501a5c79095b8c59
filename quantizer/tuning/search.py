"""The search: which form each unit takes.

Every option has a cost: its share of the run time, plus a price for its share of the file, plus a
price for the noise that it adds. Noise powers roughly add, so each unit can take its cheapest
option alone. If the result is not good enough, the price of noise goes up.
"""

import logging
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ..core.choices import Form, ScaleAlgo
from ..core.errors import ConfigError
from ..core.graphs import weight_bytes
from ..data.sample import Sample
from ..forms import emit
from ..judge.fidelity import Fidelity
from ..judge.judging import Judge
from ..judge.scorers import SessionMetric
from ..judge.sqnr import to_decibels
from ..ops.op_spec import Role
from ..plan import Plan
from ..planning import Problem, Ranges, first_forms, plan_model
from ..runtime.clock import Clock, Timing
from .costs import measure_work, weightless_time
from .families import Choice, find_slow_families
from .layer_inputs import sample_inputs
from .repairs import CORRECTED, ROUNDED, SMOOTHED, Repairer, repairs_of
from .sensitivity import measure_options
from .units import Lister, Option, Unit

logger = logging.getLogger(__name__)

# Halving the noise is worth 14% of the run time, so a model that is noisy in any form does not pay
# dearly for a decibel. Past 33 dB it is worth less and less.
_NOISE_WORTH, _QUIET = 0.2, 5e-4
_FIRST_PRICES = (400, 280, 200, 140, 100, 70, 50)
_SIZE_PRICE = 8.0  # keeping 1% of the weights float costs as much as 6% of the run time
_DEARER = (*(1.5**n for n in range(24)), 1e12)
_WORTH_TRYING = 0.7  # of the last trial's expected noise
_CHEAPER = (1e-4, 1 / 64, 1 / 16, 1 / 4)  # for a user whose own metric says how much noise is fine
_MARGIN_DB = 3  # data that the search has not seen usually fares worse
_GLUE_TIME = 0.15  # of the run time, lost when the weightless ops between INT8 layers stay float
_JUDGING_BUDGET = 3e9  # estimated nanoseconds of the float model, for each look at a whole plan
_FEWEST_FEEDS = 4
_NODE_BYTES = 150


@dataclass(frozen=True)
class Tuned:
    """`scores` are the user's metric before and after. `skipped` are repairs that did not help."""

    plan: Plan
    model: ir.Model
    timing: Timing | None = None
    scores: tuple[float, float] | None = None
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Trial:
    choice: Choice
    plan: Plan
    model: ir.Model
    fidelity: Fidelity


def tune(
    problem: Problem,
    ranges: Ranges,
    judge: Judge,
    sample: Sample,
    timed: Sample,
    baseline: ir.Model,
) -> Tuned:
    """It searches on `sample`, and times the calls of `timed` against `baseline`."""
    return _Search(problem, ranges, judge, sample, timed).run(baseline)


class _Search:
    def __init__(
        self, problem: Problem, ranges: Ranges, judge: Judge, feeds: Sample, timed: Sample
    ) -> None:
        self.problem, self.ranges, self.judge = problem, ranges, judge
        self.metric = SessionMetric(problem.config.metric) if problem.config.metric else None
        self.float_score = self._score(problem.model)
        if not math.isfinite(self.float_score):
            raise ConfigError(f"metric gives {self.float_score} for the float model. Check it.")
        by_rules = plan_model(problem, ranges, first_forms(problem))
        work = measure_work(problem, feeds, timed)
        seen = sample_inputs(problem, feeds.feeds)
        self.repair = Repairer(problem, seen)
        self.units = Lister(problem, by_rules, work, seen).units()
        rest = weightless_time(problem, work) + 1
        self.best_time = rest + sum(min(o.time for o in unit.options) for unit in self.units)
        self.float_time = rest + sum(unit.options[-1].time for unit in self.units)
        self.float_size = weight_bytes(problem.model) + _NODE_BYTES * len(problem.ops) + 1
        self.feeds = feeds.spread(max(int(_JUDGING_BUDGET / self.float_time), _FEWEST_FEEDS))
        measure_options(problem, by_rules, self.units, self.repair, judge, feeds, self.float_time)
        self.slow: set[str] = set()  # families whose integer forms lost when they were timed
        self.glue = True
        self.skipped: set[str] = set()  # repairs that did not help
        self.timed = timed
        self.price = self._first_price()

    def _first_price(self) -> float:
        """The price whose choice is best when noise counts by its logarithm."""

        def total(price: float) -> float:
            options = self._choose(price, self.slow).values()
            noise = sum(option.noise for option in options)
            return sum(map(self._cost, options)) + _NOISE_WORTH * math.log(noise + _QUIET)

        return min(_FIRST_PRICES, key=total)

    def run(self, baseline: ir.Model) -> Tuned:
        config = self.problem.config
        prices = [self.price * f for f in (*(_CHEAPER if self.metric else ()), *_DEARER)]
        clock = Clock(self.judge.open, self.timed, config.threads) if config.timing else None
        if clock is not None:

            def draft(slow: set[str]) -> tuple[Choice, Callable[[], ir.Model]]:
                choice = self._choose(prices[0], slow)
                return choice, lambda: emit(
                    self.problem.model, self._plan(choice, {ROUNDED, CORRECTED})
                )

            self.slow = find_slow_families(clock, self.problem.model, draft)
        while True:
            trial, scores = self._climb(prices)
            timing = clock.time(baseline, trial.model) if clock else None
            integer = {
                u.family for u, o in trial.choice.items() if o.form.is_integer and not u.settled
            }
            if timing is None or timing.speedup >= 1 or not integer:
                return Tuned(trial.plan, trial.model, timing, scores, tuple(sorted(self.skipped)))
            self.slow |= integer

    def _climb(self, prices: Sequence[float]) -> tuple[_Trial, tuple[float, float] | None]:
        """The first result that is good enough, as noise gets dearer; or else the best one."""
        best, last_noise = None, math.inf
        for price in prices:
            choice = self._choose(price, self.slow)
            noise = sum(option.noise for option in choice.values())
            if best is not None and noise >= _WORTH_TRYING * last_noise and price != prices[-1]:
                continue
            trial, last_noise = self._try(choice), noise
            if best is None:
                trial = self._try_without_repairs(self._try_range_algos(trial))
            trial = self._try_float_glue(trial, price)
            logger.debug("noise price %g gives %.1f dB", price, trial.fidelity.sqnr_db)
            if self.metric is not None:
                score = self._score(trial.model)
                if self.float_score - score <= (self.problem.config.max_drop or 0):
                    return trial, (self.float_score, score)
                best = trial
            elif trial.fidelity.sqnr_db >= self.problem.config.min_sqnr_db + _MARGIN_DB:
                return trial, None
            elif best is None or self._total_cost(trial) < self._total_cost(best):
                best = trial
        assert best is not None
        return best, (self.float_score, self._score(best.model)) if self.metric else None

    def _score(self, model: ir.Model) -> float:
        """By the user's metric, if there is one."""
        threads = self.problem.config.threads
        return self.metric.of(self.judge.open(model, threads)) if self.metric else 0.0

    def _cost(self, option: Option) -> float:
        return option.time / self.best_time + _SIZE_PRICE * option.size / self.float_size

    def _total_cost(self, trial: _Trial) -> float:
        return sum(map(self._cost, trial.choice.values())) + self.price * trial.fidelity.noise

    def _open_options(self, unit: Unit, slow: set[str]) -> list[Option]:
        barred = unit.family in slow and not unit.settled
        return [option for option in unit.options if not (barred and option.form.is_integer)]

    def _choose(self, price: float, slow: set[str]) -> Choice:
        return {
            unit: min(self._open_options(unit, slow), key=lambda o: self._cost(o) + price * o.noise)
            for unit in self.units
        }

    def _try(self, choice: Choice, *without: str) -> _Trial:
        plan = self._plan(choice, {*self.skipped, *without})
        model = emit(self.problem.model, plan)
        return _Trial(
            choice, plan, model, self.judge.fidelity(self.judge.session(model), self.feeds)
        )

    def _try_without_repairs(self, trial: _Trial) -> _Trial:
        """Each repair stays only if the outputs are worse without it."""
        used = {repair for op in trial.plan.ops for repair in repairs_of(op)}
        unrounded = trial
        for repair in (repair for repair in (CORRECTED, ROUNDED) if repair in used):
            unrounded = self._try(trial.choice, repair)
            logger.debug("without %s: %.1f dB", repair, unrounded.fidelity.sqnr_db)
            if unrounded.fidelity.noise <= trial.fidelity.noise:
                trial = unrounded
                self.skipped.add(repair)
        if SMOOTHED not in used:
            return trial
        # Rounding other weights takes long, so it waits for a sign that smoothing does harm.
        plain = self._try(trial.choice, SMOOTHED, ROUNDED)
        logger.debug("without %s too: %.1f dB", SMOOTHED, plain.fidelity.sqnr_db)
        if plain.fidelity.noise <= unrounded.fidelity.noise:
            plain = self._try(trial.choice, SMOOTHED)
            if plain.fidelity.noise <= trial.fidelity.noise:
                self.skipped.add(SMOOTHED)
                return plain
        return trial

    def _try_range_algos(self, trial: _Trial) -> _Trial:
        """Ranges that suit each tensor need not suit the outputs, so try each algorithm on all."""
        if not any(params.origin == "observed" for params in trial.plan.scales.values()):
            return trial
        best = self.ranges
        for algo in (ScaleAlgo.MSE, ScaleAlgo.MAX):
            self.ranges = best.preferring(algo)
            other = self._try(trial.choice)
            logger.debug("%s ranges give %.1f dB", algo, other.fidelity.sqnr_db)
            if other.fidelity.noise < trial.fidelity.noise:
                best, trial = self.ranges, other
        self.ranges = best
        return trial

    def _try_float_glue(self, trial: _Trial, price: float) -> _Trial:
        ops = (self.problem.ops[op.name] for op in trial.plan.ops if op.form is Form.STATIC)
        could_pay = price * trial.fidelity.noise > _GLUE_TIME
        if not (self.glue and could_pay and any(op.role is Role.RESCALING for op in ops)):
            return trial
        self.glue = False
        other = self._try(trial.choice)
        self.glue = price * (trial.fidelity.noise - other.fidelity.noise) <= _GLUE_TIME
        return trial if self.glue else other

    def _plan(self, choice: Choice, skipped: Container[str]) -> Plan:
        layers = {
            layer.name: replace(self.repair(layer, skipped), reason=reason)
            for unit, option in choice.items()
            for reason in [self._reason(unit, option)]
            for layer in (
                option.unsmoothed() if SMOOTHED in skipped and option.unsmoothed else option.layers
            )
        }
        return plan_model(self.problem, self.ranges, layers, glue=self.glue)

    def _reason(self, unit: Unit, chosen: Option) -> str:
        if unit.settled:
            return unit.settled
        cheapest = min(self._open_options(unit, self.slow), key=self._cost)
        if chosen is not cheapest:
            rival = unit.options[-2] if chosen.form is Form.FLOAT else cheapest
            decibels = to_decibels(rival.noise)
            return f"as {rival.form}, it alone would hold the outputs to {decibels:.0f} dB"
        if chosen.form.is_integer:
            return unit.limit or "its fastest form keeps the outputs right"
        if chosen.form is Form.FLOAT:
            return "its weight is too small to gain from INT8"
        if not any(option.form.is_integer for option in unit.options):
            return unit.limit
        if unit.family in self.slow:
            return f"timed on this model, integer {unit.family} ops are no faster"
        return "it is too small for integer arithmetic to be faster"
