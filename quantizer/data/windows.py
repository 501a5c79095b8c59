"""Keeps a bounded sample of whole sequences. A long one is cut into windows."""

from collections.abc import Sequence

import numpy as np

from ..graph.basics import Feed
from .sample import Sample
from .sequences import Continued

_BUDGET_SHARE = 1 / 2
_FEWEST_WINDOWS = 4
_LONGEST, _SHORTEST = 64, 4  # calls in a window

Window = list[tuple[Feed, int]]  # each call with its kind


class WindowSampler:
    """Keeps every `stride`-th window. One that starts in mid-sequence has the recorded state."""

    def __init__(self, most_feeds: int, budget_mb: int) -> None:
        self._most_bytes = _BUDGET_SHARE * (budget_mb << 20)
        self._most_feeds, self._length = most_feeds, min(_LONGEST, most_feeds // 2)
        self._windows: list[Window] = []
        self._current: Window = []
        self._offered, self._stride = 0, 1
        self.is_needed = False

    def add(self, feed: Feed, kind: int) -> None:
        continues = isinstance(feed, Continued)
        if not (continues or self.is_needed):  # most data has no sequence, so hold one call only
            self._current = [(feed, kind)]
            return
        self.is_needed = True
        is_full = len(self._current) >= self._length or (
            len(self._current) >= _SHORTEST
            and window_bytes(self._current) > self._most_bytes / _FEWEST_WINDOWS
        )
        if is_full or not continues:
            self._close()
        self._current.append((feed if self._current else dict(feed), kind))

    def sample(self, others: Sample) -> Sample:
        """Return the windows' calls, with one of `others` for each kind that no window has."""
        self._close()
        calls = [call for window in self._windows for call in window]
        kinds = {kind for _, kind in calls}
        spare = dict(zip(others.kinds, others.feeds, strict=True))
        calls += [(feed, kind) for kind, feed in spare.items() if kind not in kinds]
        return Sample.of(calls, others.counts)

    def _close(self) -> None:
        if self._current and self._offered % self._stride == 0:
            self._windows.append(self._current)
        self._offered, self._current = self._offered + bool(self._current), []
        is_over = exceed(self._windows, self._most_feeds, self._most_bytes)
        if is_over and len(self._windows) > _FEWEST_WINDOWS:
            self._windows, self._stride = self._windows[::2], 2 * self._stride


def exceed(windows: Sequence[Window], most_calls: int, most_bytes: float) -> bool:
    return sum(map(len, windows)) > most_calls or sum(map(window_bytes, windows)) > most_bytes


def window_bytes(window: Sequence[tuple[Feed, int]]) -> int:
    """Return the bytes of a window's arrays, counting a shared one once."""
    values = {id(value): value for feed, _ in window for value in feed.values()}
    return sum(value.nbytes for value in values.values() if isinstance(value, np.ndarray))
