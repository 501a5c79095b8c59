"""Runs a model in consecutive parts, and skips those whose inputs it has seen before.

A change to one layer then costs only the run from that layer's part on.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.basics import Feed, name_of
from .memory import Sweeper
from .segments import cut, even_cuts
from .sessions import Session, call


class _Part(NamedTuple):
    reads: list[str]
    writes: list[str]
    session: Session
    handed_on: set[str]


class CachedSegments:
    """Stands in for a session. Arrays are known by their identity, so they must not change."""

    def __init__(
        self, model: ir.Model, parts: int, open_part: Callable[[ir.Model], Session], budget_mb: int
    ) -> None:
        self._outputs = list(model.graph.outputs)
        segments = cut(model, _names(self._outputs), even_cuts(model, parts))
        self._parts = [
            _Part(_names(graph.inputs), _names(graph.outputs), open_part(s.model), s.handed_on)
            for s in segments
            if (graph := s.model.graph).outputs
        ]
        # The inputs stay beside the results, so that no other array can take their IDs.
        self._known: dict[Hashable, tuple[Feed, list[Any]]] = {}
        self._room, self._sweep = 0, Sweeper(budget_mb)

    @contextmanager
    def remembering(self, most_bytes: int) -> Iterator[None]:
        self._room = most_bytes
        try:
            yield
        finally:
            self._room = 0

    def get_outputs(self) -> list[ir.Value]:
        return self._outputs

    def run(self, outputs: Sequence[str], feed: Feed) -> list[Any]:
        live = dict(feed)
        for number, part in enumerate(self._parts):
            inputs = {name: live[name] for name in part.reads if name in live}
            live.update(zip(part.writes, self._results(number, part.session, inputs), strict=True))
            live = {n: value for n, value in live.items() if n in part.handed_on or n in outputs}
            self._sweep()
        return [live[name] for name in outputs]

    def _results(self, number: int, session: Session, inputs: Feed) -> list[Any]:
        key = number, *((name, _identity(value)) for name, value in inputs.items())
        if key in self._known:
            return self._known[key][1]
        results = call(session, inputs)
        if self._room > 0 and number < len(self._parts) - 1:
            self._room -= sum(getattr(result, "nbytes", 0) for result in results)
            self._known[key] = inputs, results
        return results


def _names(values: Iterable[ir.Value]) -> list[str]:
    return list(map(name_of, values))


def _identity(value: object) -> Hashable:
    is_number = isinstance(value, np.ndarray) and value.size == 1 and value.dtype != object
    return (
        (value.shape, value.tobytes()) if isinstance(value, np.ndarray) and is_number else id(value)
    )
