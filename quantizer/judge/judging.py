"""Judges a model by its outputs, against the float model on the same feeds."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.graphs import Feed, name_of
from ..data.padding import find_masks
from ..runtime.drivers import can_feed, find_links
from ..runtime.sessions import Session, core_count, open_session, run, session_options
from .sqnr import Tally, to_decibels


@dataclass(frozen=True)
class Fidelity:
    """A tally for each output that is judged."""

    outputs: dict[str, Tally]

    @property
    def noise(self) -> float:
        """Error energy over signal energy, summed over the outputs, so that each one counts."""
        return sum(tally.noise for tally in self.outputs.values())

    @property
    def sqnr_db(self) -> float:
        """That of the worst output."""
        return to_decibels(max((tally.noise for tally in self.outputs.values()), default=0))


class Stream:
    """Runs feeds in order, each on the state that the one before left, where that fits."""

    def __init__(self, session: Session, outputs: Sequence[str], links: Mapping[str, str]) -> None:
        self._session, self._outputs, self._links = session, outputs, links
        self._state: Feed = {}

    def step(self, feed: Feed) -> list[Any]:
        carried = {name: v for name, v in self._state.items() if can_feed(v, feed.get(name))}
        results = run(self._session, feed | carried, self._outputs)
        named = dict(zip(self._outputs, results, strict=True))
        self._state = {name: named[output] for name, output in self._links.items()}
        return results


class Judge:
    """A streaming model runs on its own state, since error builds up there."""

    def __init__(self, model: ir.Model, config: QuantizerConfig, first: Feed) -> None:
        self._config = config
        self._outputs = [name_of(value) for value in model.graph.outputs]
        self.float_session = self.open(model)
        self.links = config.state_links
        if self.links is None:
            self.links = find_links(model.graph, first, run(self.float_session, first))
        # Tuning judges the same few lists many times. Holding a list keeps its id its own.
        self._wanted: dict[int, tuple[Sequence[Feed], list[list[Any]]]] = {}

    def open(self, model: ir.Model, threads: int = 1) -> Session:
        libraries = self._config.custom_op_libraries
        return open_session(model, session_options(threads=threads, libraries=libraries))

    def sound_feeds(self, feeds: Sequence[Feed]) -> list[Feed]:
        """Those that bring no NaN or infinity through to the outputs; or all, if all do.

        No integer form can repeat a NaN, so one such feed would count against them all.
        """
        sound = [
            feed
            for feed in feeds
            if _all_finite(feed.values()) or _all_finite(run(self.float_session, feed))
        ]
        return sound or list(feeds)

    def keep_only(self, feeds: Sequence[Feed]) -> None:
        """Free the float session. From now on, only `feeds` can be judged."""
        self._learn(feeds)
        self.float_session = None

    def _learn(self, feeds: Sequence[Feed]) -> None:
        if id(feeds) not in self._wanted:
            self._wanted[id(feeds)] = feeds, self._run(self.float_session, feeds, {})

    def fidelity(
        self, session: Session, feeds: Sequence[Feed], extra: Feed | None = None
    ) -> Fidelity:
        """`extra` holds inputs that only `session` has."""
        self._learn(feeds)
        tallies = {name: Tally() for name in self._outputs}
        runs = zip(
            feeds, self._wanted[id(feeds)][1], self._run(session, feeds, extra or {}), strict=True
        )
        for feed, wanted, got in runs:
            masks = find_masks(feed)
            for name, want, have in zip(self._outputs, wanted, got, strict=True):
                tallies[name].add(want, have, masks)
        # A state counts through the results that it leads to, and a label through its scores.
        states = set((self.links or {}).values())
        results = {name: tally for name, tally in tallies.items() if name not in states} or tallies
        return Fidelity({name: t for name, t in results.items() if t.is_float} or results)

    def _run(self, session: Session, feeds: Sequence[Feed], extra: Feed) -> list[list[Any]]:
        if not self.links:
            with ThreadPoolExecutor(core_count()) as pool:
                return list(pool.map(lambda feed: run(session, feed | extra), feeds))
        stream = Stream(session, self._outputs, self.links)
        return [stream.step(feed | extra) for feed in feeds]


def _all_finite(values: Iterable[Any]) -> bool:
    arrays = (value for value in values if isinstance(value, np.ndarray))
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
