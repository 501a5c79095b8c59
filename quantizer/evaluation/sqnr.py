"""Computes the plain figures of an output: its SQNR, and how often its argmax agrees."""

import math
from dataclasses import dataclass

import numpy as np

from ..graph.basics import Array
from .parts import column_energies
from .values import counted, is_broken, plain_numbers

_MOST_DB = 200.0  # what identical outputs score: a number that JSON can hold
_EVERYWHERE = np.array(True)


def to_decibels(noise: float) -> float:
    """Return the SQNR for an error energy given as a share of the signal's."""
    return min(-10 * math.log10(min(max(noise, 1e-300), 10 ** (_MOST_DB / 10))), _MOST_DB)


def _energy(values: Array) -> float:
    return float(column_energies(values, None)[0])


@dataclass
class Tally:
    """Keeps running sums over the calls, for one output. Its argmax is over `axis`."""

    axis: int = -1
    signal: float = 0.0
    error: float = 0.0
    agreeing: int = 0
    decisions: int = 0
    is_float: bool = True

    @property
    def noise(self) -> float:
        """Error energy over signal energy; for whole numbers, the share that differs."""
        return self.error / self.signal if self.signal else float(self.error > 0)

    @property
    def sqnr_db(self) -> float:
        return to_decibels(self.noise)

    @property
    def agreement(self) -> float | None:
        """How often the argmax, or a whole-number output, is the same."""
        return self.agreeing / self.decisions if self.decisions else None

    def add(self, want: Array, have: Array, real: Array = _EVERYWHERE) -> None:
        """Add one call.

        Only `real` places count. A changed shape or a stray NaN makes the whole call wrong.
        """
        self.is_float = want.dtype.kind == "f"
        if not self.is_float:
            if want.shape == have.shape:
                self._count(np.asarray(want == have)[np.broadcast_to(real, want.shape)])
            else:
                self._count(np.zeros(max(want.size, 1), bool))
            self.signal, self.error = self.decisions, self.decisions - self.agreeing
            return
        counts = real & plain_numbers(want)
        signal = counted(want, counts).astype(np.float64)
        energy = _energy(signal)
        self.signal += energy
        if is_broken(want, have, real):
            self.error += max(energy, 1e-30)
            return
        self.error += _energy(signal - counted(have, counts))
        if -want.ndim <= self.axis < want.ndim and want.shape[self.axis] > 1:
            same = want.argmax(self.axis) == have.argmax(self.axis)
            is_real = np.broadcast_to(real, want.shape).any(self.axis) if real.ndim else real
            self._count(same[is_real])

    def _count(self, same: Array) -> None:
        self.agreeing += int(np.sum(same))
        self.decisions += int(np.size(same))
