"""Runs a list of feeds: each by itself, or each on the state of the one before."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import onnx_ir as ir

from ..data.sequences import Continued, chains_of, is_alike
from ..graph.basics import Feed, name_of
from .draws import with_fixed_draws
from .sessions import Opener, Session, core_count, run

Outputs = dict[str, Any]  # by name, in the float model's order


@dataclass(frozen=True)
class Stream:
    """Runs calls in order. A `Continued` feed gets the model's own state, not the recorded one.

    For other feeds, `links` maps an input to the output that feeds it next, where that fits.
    `keep` gives what is wanted of a call's outputs.
    """

    outputs: Sequence[str]
    links: Mapping[str, str] = field(default_factory=dict)
    keep: Callable[[Outputs], Outputs] = dict

    def run(self, session: Session, feeds: Iterable[Feed]) -> Iterator[Outputs]:
        return map(self.start(session), feeds)

    def start(self, session: Session) -> Callable[[Feed], Outputs]:
        """Return a function that makes the stream's next call."""
        names = [output.name for output in session.get_outputs()]
        state: Feed = {}
        made: Outputs = {}

        def call(feed: Feed) -> Outputs:
            nonlocal state, made
            sources = feed.carried if isinstance(feed, Continued) else self.links
            own = {name: made.get(o) if o else state.get(name) for name, o in sources.items()}
            state = {n: v for n, v in own.items() if v is not None and is_alike(v, feed.get(n))}
            made = _call(session, feed | state, names)
            return self.keep({name: made[name] for name in self.outputs})

        return call


@dataclass(frozen=True)
class Parallel:
    """Runs each sequence, or single call, on a core of its own. It reads all the feeds at once."""

    stream: Stream

    def run(self, session: Session, feeds: Iterable[Feed]) -> Iterator[Outputs]:
        listed = list(feeds)

        def run_chain(chain: range) -> list[Outputs]:
            return list(self.stream.run(session, (listed[i] for i in chain)))

        with ThreadPoolExecutor(core_count()) as pool:
            for results in pool.map(run_chain, chains_of(listed)):
                yield from results


Driver = Stream | Parallel


def lazy_runner(model: ir.Model, open_model: Opener, threads: int = 1) -> Callable[[Feed], Outputs]:
    """Return a function that runs a feed, with fixed draws. Its first call opens the session."""
    session = cache(lambda: open_model(with_fixed_draws(model), threads))
    return lambda feed: _call(session(), feed, [name_of(value) for value in model.graph.outputs])


def _call(session: Session, feed: Feed, outputs: Sequence[str]) -> Outputs:
    return dict(zip(outputs, run(session, feed, outputs), strict=True))
