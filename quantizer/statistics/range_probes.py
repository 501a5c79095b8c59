"""Finds the calibrated ranges that later calls may leave, by running the model on altered calls."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from ..calibration import Histogram, max_range
from ..core.errors import ConfigError, DataError
from ..data.altered import Alteration
from ..graph.basics import Array, Feed

logger = logging.getLogger(__name__)

Observe = Callable[[Feed], Iterator[tuple[str, Array]]]

_MOVED = 1.5  # times the calibrated width. Other values alone, at the seams, do not get this far


def probe_ranges(
    histograms: Mapping[str, Histogram], observe: Observe, alterations: Iterable[Alteration]
) -> dict[str, Histogram]:
    """Put a `doubt` on each histogram whose range moves with one of the alterations."""
    doubts: dict[str, str] = {}
    for alteration in alterations if histograms else ():
        for name, (low, high) in _extremes(observe, alteration).items():
            if name in histograms and name not in doubts and _moves(histograms[name], low, high):
                doubts[name] = f"the range of {name!r} grows when {alteration.change}"
                logger.debug(doubts[name])
    return {n: replace(h, doubt=doubts[n]) if n in doubts else h for n, h in histograms.items()}


def _extremes(observe: Observe, alteration: Alteration) -> dict[str, tuple[float, float]]:
    """Return each tensor's extremes in the first call that runs within the memory budget."""
    for feed in alteration.attempts:
        try:
            return {n: (float(x.min()), float(x.max())) for n, x in observe(feed) if x.size}
        except (DataError, ConfigError):
            continue
    return {}


def _moves(histogram: Histogram, low: float, high: float) -> bool:
    known_low, known_high = max_range(histogram)
    width = max(known_high, high) - min(known_low, low)  # NaN changes neither end
    return width > _MOVED * histogram.margin * (known_high - known_low) and not histogram.non_finite
