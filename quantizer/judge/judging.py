"""Judges a model by its outputs, against the float model on the same feeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..core.graphs import Feed, name_of
from ..runtime.drivers import Driver, Outputs, Parallel, Stream
from ..runtime.sessions import Session, run
from ..runtime.state_links import find_links
from ..runtime.targets import Opener
from .scoring import Call, score
from .sqnr import Sqnr, Tally, to_decibels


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


class Judge:
    """A streaming model runs on its own state, since error builds up there.

    `links` are found if they are None.
    """

    def __init__(
        self, model: ir.Model, open_model: Opener, links: Mapping[str, str] | None, first: Feed
    ) -> None:
        self.open = open_model
        self.float_session = open_model(model, 1)
        if links is None:
            links = find_links(model.graph, first, run(self.float_session, first))
        self.links = links
        outputs = [name_of(value) for value in model.graph.outputs]
        self._driver: Driver = Stream(outputs, links) if links else Parallel(outputs)
        # Tuning judges the same few lists many times. Holding a list keeps its id its own.
        self._wanted: dict[int, tuple[Sequence[Feed], list[Outputs]]] = {}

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
        self._float_outputs(feeds)
        self.float_session = None

    def _float_outputs(self, feeds: Sequence[Feed]) -> list[Outputs]:
        if id(feeds) not in self._wanted:
            self._wanted[id(feeds)] = feeds, list(self._driver.run(self.float_session, feeds))
        return self._wanted[id(feeds)][1]

    def fidelity(
        self, session: Session, feeds: Sequence[Feed], extra: Feed | None = None
    ) -> Fidelity:
        """`extra` holds inputs that only `session` has."""
        sqnr, got = Sqnr(), self._driver.run(session, [feed | (extra or {}) for feed in feeds])
        score([sqnr], zip(map(Call, feeds), self._float_outputs(feeds), got, strict=True))
        # A state counts through the results that it leads to, and a label through its scores.
        states = set(self.links.values())
        results = {n: tally for n, tally in sqnr.tallies.items() if n not in states} or sqnr.tallies
        return Fidelity({name: t for name, t in results.items() if t.is_float} or results)


def _all_finite(values: Iterable[Any]) -> bool:
    arrays = (value for value in values if isinstance(value, np.ndarray))
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
