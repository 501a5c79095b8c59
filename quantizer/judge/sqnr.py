"""How closely one model's outputs follow another's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.graphs import Array
from ..data.padding import drop_padding, find_masks
from ..runtime.drivers import Outputs
from .scoring import Call

# 6 dB: top-1 agreement holds up at a lower ratio of centred logits than of plain ones.
_CENTRED_ALLOWANCE = 4
_MOST_DB = 200.0  # what identical outputs score: a number that JSON can hold


def to_decibels(noise: float) -> float:
    """The SQNR for an error energy given as a share of the signal's."""
    return min(-10 * math.log10(min(max(noise, 1e-300), 10 ** (_MOST_DB / 10))), _MOST_DB)


@dataclass
class Tally:
    """Running sums over the batches, for one output."""

    signal: float = 0.0
    error: float = 0.0
    # The same for outputs that may be logits, around the mean of each row.
    centred_signal: float = 0.0
    centred_error: float = 0.0
    agreeing: int = 0
    decisions: int = 0
    is_float: bool = True

    @property
    def noise(self) -> float:
        """Error energy over signal energy: the plain ratio, or the centred one if that is worse.

        A softmax ignores what all its logits share, and in a language model that is nearly all
        of their energy.
        """
        centred = self.centred_error / self.centred_signal if self.centred_signal else 0.0
        return max(self._plain_noise, centred / _CENTRED_ALLOWANCE)

    @property
    def _plain_noise(self) -> float:
        return self.error / self.signal if self.signal else float(self.error > 0)

    @property
    def sqnr_db(self) -> float:
        return to_decibels(self._plain_noise)

    @property
    def agreement(self) -> float | None:
        """How often the argmax over the last axis, or a whole-number output, is the same."""
        return self.agreeing / self.decisions if self.decisions else None

    def add(self, wanted: Any, got: Any, masks: Sequence[Array] = ()) -> None:
        """Positions that `masks` mark as padding do not count."""
        want, have = _as_array(wanted), _as_array(got)
        self.is_float = want.dtype.kind == "f"
        if want.shape != have.shape:  # a detector found other boxes, say: all of it is wrong
            energy = float(np.square(_finite(want)).sum()) if self.is_float else want.size
            self.signal, self.error = self.signal + energy, self.error + max(energy, 1e-30)
            return
        want, have = drop_padding(want, masks), drop_padding(have, masks)
        if not self.is_float:
            self._count(want == have)
            self.signal += want.size
            self.error += int(np.sum(want != have))
            return
        # Infinities and NaN carry no energy, but they must be the same ones.
        exact = np.isfinite(want)
        same = np.array_equal(want[~exact], have[~exact], equal_nan=True)
        signal = _finite(want)
        error, energy = signal - _finite(have), float(np.square(signal).sum())
        self.signal += energy
        self.error += float(np.square(error).sum())
        if _may_be_logits(signal):
            self.centred_signal += float(signal.var(-1).sum()) * signal.shape[-1]
            self.centred_error += float(error.var(-1).sum()) * signal.shape[-1]
        if not (same and np.isfinite(have[exact]).all()):
            self.error += max(energy, 1e-30)
        if want.ndim and want.shape[-1] > 1:
            self._count(want.argmax(-1) == have.argmax(-1))

    def _count(self, same: Array) -> None:
        self.agreeing += int(np.sum(same))
        self.decisions += int(np.size(same))


class Sqnr:
    """A tally for each output."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None:
        masks = find_masks(call.feed)
        for name in wanted:
            self.tallies.setdefault(name, Tally()).add(wanted[name], got[name], masks)


def _may_be_logits(values: Array) -> bool:
    rows_of_scores = values.ndim in (2, 3) and values.size > 0 and values.shape[-1] > 1
    return rows_of_scores and bool(values.min() < 0)


def _finite(values: Array) -> Array:
    # The lowest float32 is a mask's way to write minus infinity.
    return np.where(np.abs(values.astype(np.float64)) < 1e30, values, 0).astype(np.float64)


def _as_array(output: Any) -> Array:
    """Sequence and map outputs are laid end to end."""
    if isinstance(output, Mapping):
        return np.array(list(output.values()))
    if isinstance(output, list):
        return np.concatenate([_as_array(part).ravel() for part in output] or [np.zeros(0)])
    return np.zeros(0) if output is None else np.asarray(output)
