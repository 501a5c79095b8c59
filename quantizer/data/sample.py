"""A bounded, deterministic sample of a stream of feeds, which covers every kind of call."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from ..core.graphs import Array, Feed, feed_bytes
from .sequences import Continued, chains_of

T = TypeVar("T")

_MOST_BYTES, _BUDGET_SHARE = 96 << 20, 1 / 8
PIECE_BYTES = _MOST_BYTES // 64  # a larger batch is cut, if it can be
_FEWEST_FEEDS = 4  # of a kind, however large they are
_MOST_KINDS, _MOST_FLAG_VALUES = 12, 4
_TIMED_FEEDS = 3
_FEWEST_CHAINS, _SHORTEST_CHAIN = 4, 3  # in a part of a sample of sequences


@dataclass(frozen=True, eq=False)
class Sample:
    """Feeds in the data's order. A kind of call is known by the number of its first batch.

    `counts` says how many batches of each kind the data had.
    """

    feeds: Sequence[Feed] = ()
    kinds: Sequence[int] = ()
    counts: dict[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.feeds)

    @property
    def has_sequences(self) -> bool:
        return len(chains_of(self.feeds)) < len(self)

    def take(self, indices: Iterable[int]) -> "Sample":
        """A feed whose forerunner is left out starts a sequence, from its recorded state."""
        chosen = dict.fromkeys(sorted(set(indices)))
        starts = {i for i in chosen if i - 1 not in chosen and isinstance(self.feeds[i], Continued)}
        feeds = [dict(self.feeds[i]) if i in starts else self.feeds[i] for i in chosen]
        return Sample(feeds, [self.kinds[i] for i in chosen], self.counts)

    def spread(self, count: int) -> "Sample":
        """So many feeds, evenly spaced, and one more for each kind that those miss."""
        chains = chains_of(self.feeds)
        if len(chains) < len(self) and count < len(self):  # the starts of sequences
            length = min(max(count // _FEWEST_CHAINS, _SHORTEST_CHAIN), max(map(len, chains)))
            chosen = [
                i for chain in spread(chains, max(count // length, 1)) for i in chain[:length]
            ]
        else:
            chosen = spread(range(len(self)), count)
        covered = {self.kinds[i] for i in chosen}
        missed = (own[len(own) // 2] for kind, own in self._by_kind() if kind not in covered)
        return self.take([*chosen, *missed])

    def distinct(self) -> "Sample":
        """One feed for each set of shapes in a kind."""
        looks = [
            (kind, *(getattr(value, "shape", id(value)) for value in feed.values()))
            for feed, kind in zip(self.feeds, self.kinds, strict=True)
        ]
        return self.take(map(looks.index, looks))

    def of_kinds_beyond(self, other: "Sample") -> "Sample":
        """The feeds of the kinds that `other` lacks."""
        return self.take(i for i, kind in enumerate(self.kinds) if kind not in other.kinds)

    def plus(self, other: "Sample") -> "Sample":
        return Sample([*self.feeds, *other.feeds], [*self.kinds, *other.kinds], self.counts)

    @property
    def weights(self) -> list[float]:
        """The share of the data's calls that each feed stands for."""
        sizes = Counter(self.kinds)
        total = sum(self.counts[kind] for kind in sizes)
        return [self.counts[kind] / total / sizes[kind] for kind in self.kinds]

    def describe_kinds(self) -> dict[int, str]:
        """By the first inputs whose shape, or whose value as a flag, differs between them.

        Reports show this, so a flag's value is told only by a batch that has it.
        """
        feeds = {kind: self.feeds[own[0]] for kind, own in self._by_kind()}
        parts: dict[int, list[str]] = {kind: [] for kind in feeds}
        for name in dict.fromkeys(name for feed in feeds.values() for name in feed):
            values = {kind: feed.get(name) for kind, feed in feeds.items()}
            if len(set(map(_described, values.values()))) > 1:
                for kind, value in values.items():
                    parts[kind].append(f"{name} {_described(value)}")
            elif len(set(map(_flag_value, values.values()))) > 1:
                for kind in values:
                    parts[kind].append(f"{name} as in batch {kind}")
        return {k: ", ".join(own[:2]) or f"inputs like batch {k}" for k, own in parts.items()}

    def sizes(self) -> dict[str, list[tuple[int, int]]]:
        """For each input, the shortest and the longest that each of its axes is."""
        shapes: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for name, value in (item for feed in self.feeds for item in feed.items()):
            shapes[name] += [value.shape] if isinstance(value, np.ndarray) else []
        return {
            name: [(min(axis), max(axis)) for axis in zip(*own, strict=False)]
            for name, own in shapes.items()
        }

    def _by_kind(self) -> Iterator[tuple[int, list[int]]]:
        for kind in dict.fromkeys(self.kinds):
            yield kind, [i for i, each in enumerate(self.kinds) if each == kind]


def _described(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return "absent" if value is None else "given"
    return str(list(value.shape))


def _flag_value(value: object) -> Hashable:
    return value.item() if isinstance(value, np.ndarray) and _is_flag(value) else None


def outline_of(value: object) -> Hashable:
    """A switch's value, or else which axes are empty or single."""
    if not isinstance(value, np.ndarray):
        return None
    is_switch = value.dtype == bool and value.size == 1
    return value.item() if is_switch else tuple(min(size, 2) for size in value.shape)


def _is_flag(value: Array) -> bool:
    is_discrete = value.dtype.kind == "b" or (value.dtype.kind in "iu" and value.ndim < 2)
    return is_discrete and value.size == 1


class _Kept(NamedTuple):
    order: int
    number: int  # within its kind
    feed: Feed
    size: int


@dataclass
class _Kind:
    """Keeps the feeds that survive its `halvings`. `uncut` is its latest batch, if that was cut."""

    first_batch: int
    batches: int = 0
    offered: int = 0
    halvings: int = 0
    kept: list[_Kept] = field(default_factory=list)
    uncut: Feed | None = None


class Sampler:
    """Calls differ in kind by their flags, their sizes, and the `branches` that they take.

    `cut` gives the pieces of a large batch. With `by_loudness`, that sets kinds apart too.
    """

    def __init__(
        self,
        most_feeds: int,
        branches: Callable[[Feed], Hashable] = lambda feed: (),
        cut: Callable[[Feed], list[Feed]] = lambda feed: [feed],
        budget_mb: int = 1024,
        by_loudness: bool = False,
    ) -> None:
        self._by_loudness = by_loudness
        self.seen, self._most_bytes = 0, min(_BUDGET_SHARE * (budget_mb << 20), _MOST_BYTES)
        self._most_feeds, self._branches, self._cut = most_feeds, branches, cut
        self._kinds: dict[Hashable, _Kind] = {}
        self._flag_values: dict[str, list[object]] = {}
        self._order = 0

    def add(self, feed: Feed) -> int:
        """Count the feed and offer it for the sample. Returns its kind."""
        self.keep(feed, kind := self.count(feed))
        return kind

    def count(self, feed: Feed) -> int:
        """Returns the feed's kind."""
        kind = self._kind_of(feed)
        kind.batches, self.seen = kind.batches + 1, self.seen + 1
        return kind.first_batch

    def keep(self, feed: Feed, first_batch: int) -> None:
        """Offer a feed that was counted."""
        feed = dict(feed) if isinstance(feed, Continued) else feed  # it is kept by itself
        kind = next(each for each in self._kinds.values() if each.first_batch == first_batch)
        pieces = self._cut(feed) if feed_bytes(feed) > PIECE_BYTES else [feed]
        kind.uncut = feed if len(pieces) > 1 else kind.uncut
        for piece in pieces:
            if _survives(kind.offered, kind.halvings):
                # A view would keep its whole batch alive.
                own = piece if piece is feed else {n: array.copy() for n, array in piece.items()}
                kind.kept.append(_Kept(self._order, kind.offered, own, feed_bytes(own)))
                self._make_room()
            kind.offered, self._order = kind.offered + 1, self._order + 1

    def sample(self) -> Sample:
        kinds = self._kinds.values()
        kept = sorted((k.order, kind.first_batch, k.feed) for kind in kinds for k in kind.kept)
        counts = {kind.first_batch: kind.batches for kind in kinds}
        return Sample([feed for *_, feed in kept], [kind for _, kind, _ in kept], counts)

    def uncut(self) -> Sample:
        """One whole batch for each kind whose batches were cut."""
        found = {k.first_batch: k.uncut for k in self._kinds.values() if k.uncut is not None}
        return Sample(list(found.values()), list(found), self.sample().counts)

    def timed(self, count: int = _TIMED_FEEDS) -> Sample:
        """A few calls of each kind, at the size that they came in."""
        uncut = self.uncut()
        return self.sample().of_kinds_beyond(uncut).spread(count).plus(uncut)

    def _kind_of(self, feed: Feed) -> _Kind:
        branches = self._branches(feed)
        sizes = {
            size for value in feed.values() for size in getattr(value, "shape", ()) if size > 1
        }
        looks = tuple((name, self._look(name, value, sizes)) for name, value in feed.items())
        # Past the limit, only another branch makes another kind.
        loudness = tuple(map(loudness_of, feed.values())) if self._by_loudness else ()
        key: Hashable = branches, looks, feed_bytes(feed).bit_length() // 2, loudness
        for limit, coarser in ((_MOST_KINDS, (branches,)), (2 * _MOST_KINDS, ())):
            if key not in self._kinds and len(self._kinds) >= limit:
                key = coarser
        return self._kinds.setdefault(key, _Kind(self.seen))

    def _look(self, name: str, value: object, sizes: set[int]) -> Hashable:
        """A flag's value, or else which axes are empty or single. One of `sizes` is a length."""
        if not isinstance(value, np.ndarray):
            return None
        if not _is_flag(value) or value.item() in sizes:
            return outline_of(value)
        known = self._flag_values.setdefault(name, [])
        if value.item() not in known and len(known) < _MOST_FLAG_VALUES:
            known.append(value.item())
        return value.item() if value.item() in known else None

    def _make_room(self) -> None:
        """Halve the kind that holds the most."""
        kinds = self._kinds.values()
        sizes = [[kept.size for kept in kind.kept] for kind in kinds]
        if sum(map(len, sizes)) > self._most_feeds:
            fullest = max(kinds, key=lambda kind: len(kind.kept))
        elif sum(map(sum, sizes)) > self._most_bytes and max(map(len, sizes)) > _FEWEST_FEEDS:
            large = (kind for kind in kinds if len(kind.kept) > _FEWEST_FEEDS)
            fullest = max(large, key=lambda kind: sum(kept.size for kept in kind.kept))
        else:
            return
        if len(fullest.kept) > 1:
            fullest.halvings += 1
            fullest.kept = [k for k in fullest.kept if _survives(k.number, fullest.halvings)]


def _survives(number: int, halvings: int) -> bool:
    """Each halving keeps one of two neighbours, by lot: every second would miss calls in turn."""
    pairs = [number >> level + 1 for level in range(halvings)]
    lots = [
        pair and hashlib.sha256(b"%d %d" % (i, pair)).digest()[0] for i, pair in enumerate(pairs)
    ]
    return all((number >> level) % 2 == lot % 2 for level, lot in enumerate(lots))


def loudness_of(value: object) -> int | None:
    """The peak of an array of real numbers, in steps of a factor of four."""
    is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    peak = float(np.abs(np.asarray(value)).max(initial=0)) if is_real else 0
    return round(math.log(peak, 4)) if 0 < peak < math.inf else None


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]
