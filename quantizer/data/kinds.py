"""Sorts calls into kinds, such as prompts and single tokens, so that a sample can cover each."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from ..graph.basics import Feed, feed_bytes


class CallKinds:
    """Sorts calls by their flags, their sizes, their branches and, if asked, their loudness.

    A kind is known by the number of its first call, and `counts` has each kind's calls. Past
    `most_kinds`, only another branch makes another kind. A flag with more than `most_flag_values`
    is taken for a counter or an ID.
    """

    def __init__(
        self, most_kinds: int = 12, most_flag_values: int = 4, by_loudness: bool = False
    ) -> None:
        self.counts = Counter[int]()
        self._by_loudness, self._most_kinds = by_loudness, most_kinds
        self._most_flag_values = most_flag_values
        self._kinds: dict[Hashable, int] = {}
        self._flag_values: dict[str, set[Hashable]] = defaultdict(set)

    def count(self, feed: Feed, branches: Hashable = ()) -> int:
        """Count a call that takes these branches, and return its kind."""
        sizes = {n for value in feed.values() for n in getattr(value, "shape", ()) if n > 1}
        traits = tuple((name, self._trait(name, value, sizes)) for name, value in feed.items())
        loudness = tuple(map(_loudness, feed.values())) if self._by_loudness else ()
        key: Hashable = branches, traits, feed_bytes(feed).bit_length() // 2, loudness
        for limit, coarser in ((self._most_kinds, (branches,)), (2 * self._most_kinds, ())):
            if key not in self._kinds and len(self._kinds) >= limit:
                key = coarser
        kind = self._kinds.setdefault(key, self.counts.total())
        self.counts[kind] += 1
        return kind

    def _trait(self, name: str, value: object, sizes: set[int]) -> Hashable:
        """Return a flag's value, or else which axes are empty or single."""
        flag, known = flag_value(value), self._flag_values[name]
        if flag is None or flag in sizes:  # one of the call's sizes is a length, not a flag
            return tuple(min(n, 2) for n in value.shape) if isinstance(value, np.ndarray) else None
        if len(known) < self._most_flag_values:
            known.add(flag)
        return flag if flag in known else None


def flag_value(value: object) -> Hashable:
    """Return the value of a single boolean, or of a single integer with at most one axis."""
    if not isinstance(value, np.ndarray) or value.size != 1:
        return None
    is_flag = value.dtype.kind == "b" or (value.dtype.kind in "iu" and value.ndim < 2)
    return value.item() if is_flag else None


def _loudness(value: object) -> int | None:
    """Return the peak of a float array, in steps of a factor of four."""
    is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    peak = float(np.abs(np.asarray(value)).max(initial=0)) if is_real else 0
    return round(math.log(peak, 4)) if 0 < peak < math.inf else None
