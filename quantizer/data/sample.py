"""A bounded, deterministic sample of a stream of feeds, for checking and tuning."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from ..core.graphs import Feed, feed_bytes

T = TypeVar("T")

_MOST_BYTES = 96 << 20


class Sample:
    """Keeps every n-th feed, and doubles n whenever it would hold too much."""

    def __init__(self, most_feeds: int) -> None:
        self.feeds: list[Feed] = []
        self.seen = 0
        self._most_feeds = most_feeds
        self._stride = 1

    def add(self, feed: Feed) -> None:
        if self.seen % self._stride == 0:
            self.feeds.append(feed)
            if self._is_full():
                self.feeds, self._stride = self.feeds[::2], 2 * self._stride
        self.seen += 1

    def watch(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        """Pass the feeds on, keeping some."""
        for feed in feeds:
            self.add(feed)
            yield feed

    def _is_full(self) -> bool:
        size = sum(map(feed_bytes, self.feeds))
        return len(self.feeds) > self._most_feeds or (len(self.feeds) > 2 and size > _MOST_BYTES)


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]
