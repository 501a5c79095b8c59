"""The cheapest form for each unit, at a price for noise.

Every option has a cost: its share of the run time, plus a price for its share of the file, plus a
price for the noise that it adds. Noise powers roughly add, so each unit takes its cheapest option
alone; only Convs, which run on integers in whole regions, choose together.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.choices import Form
from ..evaluation.sqnr import to_decibels
from ..graph.basics import weight_bytes
from ..ops.op import Family
from ..planning import FloatGraph
from ..statistics.work import Work
from .candidates import Option, Unit
from .costs import weightless_time
from .regions import Regions

Choice = dict[Unit, Option]

# Halving the noise is worth 14% of the run time, so a model that is noisy in any form does not pay
# dearly for a decibel. Past 33 dB it is worth less and less.
_NOISE_WORTH, _QUIET = 0.2, 5e-4
_FAIR_PRICES = (400, 280, 200, 140, 100, 70, 50, 35, 25)
_SIZE_PRICE = 8.0  # keeping 1% of the weights float costs as much as 6% of the run time
_NODE_BYTES = 150
_MOST_WEIGHT = 5
_NOISE = 0.01  # of a timing


class Chooser:
    """`hoped_gain` is `best_gain` by the estimates.

    Without `integers`, only the ops that the user pinned keep an integer form.
    """

    def __init__(
        self,
        graph: FloatGraph,
        units: Sequence[Unit],
        work: Mapping[str, Work],
        border: float,
        hoped_gain: float,
    ) -> None:
        self.integers, self._is_timed = True, graph.config.timing
        self._units, self._regions = units, Regions(graph, work, border)
        self._convs = [unit for unit in units if unit.ops[0].family is Family.CONV]
        self._rest = weightless_time(graph, work) + 1
        self._float_size = weight_bytes(graph.model) + _NODE_BYTES * len(graph.ops) + 1
        self.float_time = self._rest + sum(unit.options[-1].time for unit in units)
        # Where INT8 gains less, as without VNNI, that gain counts for more: the trade stays alike.
        gain = best_gain(graph, units, work)
        weight = np.clip(hoped_gain / max(gain, 1e-3), 1, _MOST_WEIGHT)
        self._time_unit = float(self.float_time / (1 + gain) / weight)
        self._rebates = {  # the differences between integer forms count as they are
            option: (option.time - min(o.time for o in integer)) * (1 - 1 / float(weight))
            for unit in units
            for integer in [[option for option in unit.options if option.form.is_integer]]
            for option in integer
        }

    def fair_price(self) -> float:
        """The price whose choice is best when noise counts by its logarithm."""

        def total(price: float) -> float:
            choice = self.choose(price)
            return self.cost(choice) + _NOISE_WORTH * math.log(noise_of(choice) + _QUIET)

        return min(_FAIR_PRICES, key=total)

    def choose(self, price: float) -> Choice:
        choice = {unit: self._cheapest(self._open(unit), price) for unit in self._units}
        sides = {
            unit: [
                [o for o in self._open(unit) if o.form.is_integer is side] for side in (False, True)
            ]
            for unit in self._convs
        }
        gains = {
            unit.ops[0].name: self._time_unit
            * (self._lowest(floats, price) - self._lowest(integers, price))
            for unit, (floats, integers) in sides.items()
        }
        inside, _ = self._regions.divide(gains)
        return choice | {
            unit: self._cheapest(options[unit.ops[0].name in inside], price)
            for unit, options in sides.items()
        }

    def made_whole(self, choice: Choice) -> Choice:
        """With every Conv on integers that can be."""
        firsts = {unit: self._open(unit)[0] for unit in self._convs}
        return choice | {unit: option for unit, option in firsts.items() if option.form.is_integer}

    def learn(self, choice: Choice, speed: float) -> bool:
        """From its speed over `made_whole`. Returns whether float Convs were slower than thought.

        Timed alone, they do not show what their larger tensors do to the cache.
        """
        expected, whole = self.time(choice), self.made_whole(choice)
        excess = self.time(whole) / speed - expected
        if excess < _NOISE * expected:
            return False
        in_float = sum(option.time for unit, option in choice.items() if option is not whole[unit])
        for unit in self._convs:
            for option in (option for option in unit.options if not option.form.is_integer):
                option.time *= 1 + excess / in_float
        return True

    def time(self, choice: Choice) -> float:
        sides = {
            unit.ops[0].name: math.inf if choice[unit].form.is_integer else -math.inf
            for unit in self._convs
        }
        return self._rest + sum(o.time for o in choice.values()) + self._regions.divide(sides)[1]

    def size(self, choice: Choice) -> float:
        """Of its weights, as a share of the float file."""
        return sum(option.size for option in choice.values()) / self._float_size

    def cost(self, choice: Choice) -> float:
        time = self.time(choice) - sum(self._rebates.get(option, 0) for option in choice.values())
        return time / self._time_unit + _SIZE_PRICE * self.size(choice)

    def reason(self, unit: Unit, chosen: Option, price: float) -> str:
        if unit.settled:
            return unit.settled
        options = self._open(unit)
        cheapest = self._cheapest(options, 0)
        if chosen is not self._cheapest(options, price):
            if chosen.form.is_integer:
                return "it keeps a region of integer ops whole"
            return "entering and leaving INT8 around it would cost more than it gains"
        if chosen.form is not cheapest.form:
            rival = unit.options[-2] if chosen.form is Form.FLOAT else cheapest
            decibels = to_decibels(rival.noise)
            return f"as {rival.form}, it alone would hold the outputs to {decibels:.0f} dB"
        if chosen.form.is_integer:
            return unit.limit or "its fastest form keeps the outputs right"
        if chosen.form is Form.FLOAT and unit.ops[0].weights:
            if any(o.form is Form.STORAGE and o.time > chosen.time for o in options):
                return "timed on this machine, INT8 weights only slow it down"
            return "its weight is too small to gain from INT8"
        if not any(option.form.is_integer for option in unit.options):
            return unit.limit
        if not self.integers:
            return "timed on this model, integer ops are no faster"
        if self._is_timed:
            return "timed on this machine, integer arithmetic gains too little"
        return "it is too small for integer arithmetic to be faster"

    def _open(self, unit: Unit) -> list[Option]:
        barred = not (self.integers or unit.settled)
        return [option for option in unit.options if not (barred and option.form.is_integer)]

    def _price_of(self, option: Option, price: float) -> float:
        size = _SIZE_PRICE * option.size / self._float_size
        return (
            (option.time - self._rebates.get(option, 0)) / self._time_unit
            + size
            + price * option.noise
        )

    def _cheapest(self, options: Sequence[Option], price: float) -> Option:
        return min(options, key=lambda option: self._price_of(option, price))

    def _lowest(self, options: Sequence[Option], price: float) -> float:
        return min((self._price_of(option, price) for option in options), default=math.inf)


def noise_of(choice: Choice) -> float:
    return sum(option.noise for option in choice.values())


def best_gain(graph: FloatGraph, units: Sequence[Unit], work: Mapping[str, Work]) -> float:
    """The speed-up less 1, with every unit in its fastest form."""
    rest = weightless_time(graph, work) + 1
    fastest = sum(min(option.time for option in unit.options) for unit in units)
    return (rest + sum(unit.options[-1].time for unit in units)) / (rest + fastest) - 1
