"""Holds the one loop that shows two models' outputs to scorers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from ..graph.basics import Feed
from ..runtime.drivers import Outputs


class Call(NamedTuple):
    feed: Feed
    label: Any = None
    kind: int = 0


class Scorer(Protocol):
    """Keeps running sums of how `got` differs from `wanted`, the float model's outputs."""

    def add(self, call: Call, wanted: Outputs, got: Outputs) -> None: ...


def score(scorers: Sequence[Scorer], runs: Iterable[tuple[Call, Outputs, Outputs]]) -> None:
    """Show each scorer every call, with the outputs of the float model and of the other."""
    for call, wanted, got in runs:
        for scorer in scorers:
            scorer.add(call, wanted, got)
