"""Tells whether two float models compute the same, up to rounding."""

from typing import Any

import numpy as np

from ..runtime.drivers import Outputs
from .scoring import Call
from .sqnr import Tally
from .values import as_array

# The RMS error, as a share of the output's RMS, that rounding can add up to in a deep model.
_ROUNDING = 1e-4
_FLOAT16_ROUNDING = 2e-3


class Equality:
    """Compares outputs. `difference` describes the first that rounding does not explain."""

    def __init__(self) -> None:
        self.difference = ""

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None:
        for name in wanted:
            self.difference = self.difference or _difference(name, wanted[name], got[name])


def _difference(name: str, wanted: Any, got: Any) -> str:
    if isinstance(wanted, np.ndarray) and wanted.shape != np.shape(got):
        return f"it changes the shape of the output {name!r}"
    tally, want = Tally(), as_array(wanted)
    tally.add(want, as_array(got))
    is_float16 = want.dtype == np.float16
    allowed = _FLOAT16_ROUNDING if is_float16 else _ROUNDING if tally.is_float else 0
    if tally.noise <= allowed**2:
        return ""
    return f"it changes the output {name!r} (SQNR {tally.sqnr_db:.0f} dB)"
