"""The ways to run a list of feeds: each by itself, or each on the state of the one before."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from ..core.graphs import Feed, name_of
from .draws import with_fixed_draws
from .sessions import Session, core_count, run
from .targets import Opener

Outputs = dict[str, Any]  # by name, in the float model's order


class Driver(Protocol):
    def run(self, session: Session, feeds: Iterable[Feed]) -> Iterator[Outputs]: ...


@dataclass(frozen=True)
class Parallel:
    """Independent calls, one to a core. It reads all the feeds at once."""

    outputs: Sequence[str]

    def run(self, session: Session, feeds: Iterable[Feed]) -> Iterator[Outputs]:
        with ThreadPoolExecutor(core_count()) as pool:
            yield from pool.map(lambda feed: _call(session, feed, self.outputs), feeds)


@dataclass(frozen=True)
class Stream:
    """Calls in order. `links` maps an input to the output that feeds it next, where that fits."""

    outputs: Sequence[str]
    links: Mapping[str, str] = field(default_factory=dict)

    def run(self, session: Session, feeds: Iterable[Feed]) -> Iterator[Outputs]:
        return map(self.start(session), feeds)

    def start(self, session: Session) -> Callable[[Feed], Outputs]:
        """A function that makes the stream's next call."""
        state: Feed = {}

        def call(feed: Feed) -> Outputs:
            carried = {name: v for name, v in state.items() if can_feed(v, feed.get(name))}
            results = _call(session, feed | carried, self.outputs)
            state.update({name: results[output] for name, output in self.links.items()})
            return results

        return call


def lazy_runner(model: ir.Model, open_model: Opener) -> Callable[[Feed], Outputs]:
    """Runs single feeds, always with the same random draws. The first call opens its session."""
    session = cache(lambda: open_model(with_fixed_draws(model), 1))
    return lambda feed: _call(session(), feed, [name_of(value) for value in model.graph.outputs])


def _call(session: Session, feed: Feed, outputs: Sequence[str]) -> Outputs:
    return dict(zip(outputs, run(session, feed, outputs), strict=True))


def can_feed(result: Any, state: Any) -> bool:
    arrays = isinstance(result, np.ndarray) and isinstance(state, np.ndarray)
    return arrays and result.shape == state.shape and result.dtype == state.dtype
