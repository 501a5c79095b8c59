"""Divides the batches as they are read: for calibration, for tuning, and for the check."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.choices import Effort
from ..core.graphs import Feed
from ..data.hold_out import HoldOut
from ..data.pieces import Cutter
from ..data.sample import Sample, Sampler
from ..data.windows import WindowSampler
from ..judge.judging import sound_feeds
from ..report.findings import CheckSample
from ..runtime.branches import Branches
from ..runtime.drivers import lazy_runner
from ..runtime.sessions import Opener
from ..runtime.state_links import in_sequences

# Batches, and calls in sequences, where a call is often a single token.
_MOST = {Effort.FAST: (16, 64), Effort.BALANCED: (96, 256)}


class Reader:
    """Keeps bounded samples of one pass over some data."""

    def __init__(
        self, model: ir.Model, config: QuantizerConfig, opener: Opener, by_loudness: bool = False
    ) -> None:
        self.run, self.branches = lazy_runner(model, opener), Branches(model, opener)
        self.notes: list[str] = []
        self._graph, self._links = model.graph, config.state_links
        (feeds, calls), budget = _MOST[config.effort], config.memory_budget_mb
        self._cutter = Cutter(model.graph.inputs, self.run)
        self._sampler = Sampler(feeds, self.branches, self._cutter, budget, by_loudness)
        self._windows, self._hold_out = WindowSampler(calls, budget), HoldOut(budget)
        self._whole: Feed | None = None  # the only batch, if its rows were divided

    def read(self, feeds: Iterable[Feed], holds_out: bool) -> Iterator[Feed]:
        """Passes on the feeds that may set ranges."""
        feeds = in_sequences(feeds, self._graph, self._links, self.run)
        first = list(islice(feeds, 2))
        if holds_out and len(first) == 1 and (parts := self._cutter.split_off(first[0])):
            kind, self._whole = self._sampler.count(first[0]), first[0]
            calls: Iterable[tuple[Feed, int]] = [(part, kind) for part in parts]
        else:
            calls = ((feed, self._sampler.count(feed)) for feed in chain(first, feeds))
        for feed, kind in calls:
            if (free := self._hold_out.offer(feed, kind) if holds_out else feed) is not None:
                self._sampler.keep(free, kind)
                self._windows.add(free, kind)
                yield free
                yield from self._hold_out.surplus()

    def sample(self) -> Sample:
        """Of the feeds that were passed on."""
        sample = sound_feeds(self._sampler.sample(), self.run)
        if self._windows.is_needed:
            return self._windows.sample(sample)
        if len(sample) < len(self._sampler.sample()):
            self.notes = [
                "Batches with NaN or infinities were left out of tuning and of the check."
            ]
        return sample

    def check_sample(self, sets_ranges: bool) -> CheckSample:
        """The held-out batches; and of a kind that has none, those that were passed on.

        Without `sets_ranges`, the ranges came from elsewhere, perhaps from these very batches.
        """
        seen = self.sample().plus(sound_feeds(self._sampler.uncut(), self.run))
        held = self._hold_out.sample(seen.counts)
        held = sound_feeds(held, self.run, or_all=False)
        timed = self._sampler.timed()
        timed = timed if self._whole is None else replace(timed.take([0]), feeds=[self._whole])
        rest = seen.of_kinds_beyond(held) if held else seen
        return CheckSample(held.plus(rest), len(held) * sets_ranges, timed)


def read_check_data(
    feeds: Iterable[Feed], model: ir.Model, config: QuantizerConfig, opener: Opener
) -> CheckSample:
    """The user chose this data for the check, so it gets the larger sample at any effort."""
    reader = Reader(model, replace(config, effort=Effort.BALANCED), opener, by_loudness=True)
    deque(reader.read(feeds, holds_out=False), maxlen=0)
    own = reader.check_sample(sets_ranges=False)
    return replace(own, held_out=len(own.sample), is_given=True)
