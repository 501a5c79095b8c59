"""What `compare` returns."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from ..judge.scorers import Accuracy
from ..runtime.kernels import Kernel
from .tables import as_html, as_text


@dataclass(frozen=True)
class OutputFidelity:
    """`sqnr_db` is None for an output that is not float, `agreement` for one with no argmax."""

    sqnr_db: float | None
    agreement: float | None


@dataclass(frozen=True)
class ModelCost:
    """The shares are of the time in kernels. `kernels` has the costliest first."""

    size_bytes: int
    median_ms: float
    p95_ms: float
    float_share: float
    conversion_share: float
    kernels: tuple[Kernel, ...]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two models, measured on the same batches. It prints as a table.

    Internal: the constructor.
    """

    accuracy: Accuracy | None
    outputs: dict[str, OutputFidelity]
    float_model: ModelCost
    int8_model: ModelCost
    speedup: float
    size_ratio: float
    why_slower: str | None
    batches: int
    state_links: dict[str, str]
    threads: int
    cpu: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The fields, in JSON's types."""
        return dict(json.loads(self.to_json()))

    def to_json(self) -> str:
        """Strict JSON: it holds neither NaN nor infinity."""
        return json.dumps(asdict(self), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
