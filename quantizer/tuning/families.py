"""Never slower: times the model, and finds the kinds of layer whose integer forms lose."""

import logging
from collections import Counter
from collections.abc import Callable

import onnx_ir as ir

from ..runtime.clock import Clock
from .units import Option, Unit

logger = logging.getLogger(__name__)

Choice = dict[Unit, Option]
Draft = Callable[[set[str]], tuple[Choice, Callable[[], ir.Model]]]

_CLEAR_GAIN = 1.02  # less than this is within the noise of a timing
_PLAIN_WIN = 1.6
_SMALL_SHARE = 0.02


def find_slow_families(clock: Clock, float_model: ir.Model, draft: Draft) -> set[str]:
    """`draft(slow)` chooses forms without the integer ones of those families, and can emit them."""
    choice, make = draft(set())
    times: Counter[str] = Counter()
    for unit, option in choice.items():
        if option.form.is_integer and not unit.settled:
            times[unit.family] += round(unit.options[-1].time) + 1
    if not times:
        return set()
    model = make()
    speedup = clock.time(float_model, model).speedup
    slow: set[str] = set()
    for family, time in times.most_common():
        share = time / times.total()
        if len(times) == 1 or share < _SMALL_SHARE or (share > 0.5 and speedup > _PLAIN_WIN):
            continue
        other = draft(slow | {family})[1]()
        gain = clock.time(model, other).speedup
        logger.debug("%s in float arithmetic: %.2f times the speed", family, gain)
        if gain > _CLEAR_GAIN:
            slow, model, speedup = slow | {family}, other, speedup * gain
    return slow if speedup > _CLEAR_GAIN else set(times)
