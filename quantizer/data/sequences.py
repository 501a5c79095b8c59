"""Finds the calls that continue the one before: they are fed what it gave, whatever the names.

A cache that grows is found that way too. Tokens and other whole numbers are data, never state.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..graph.basics import Array, Feed
from .padding import Run

_MOST_STATELESS = 8  # calls without a state, after which the data is taken to have none
_TOLERANCE = 1e-3  # the user's session may round otherwise than ours
_FIRST_COMPARED = 64  # values, which rule out most outputs cheaply


class Continued(dict[str, Any]):
    """A continued feed is a complete feed whose state came from the call before it.

    `carried` maps each state input to the output that gave it, or to None if it did not change.
    """

    def __init__(self, feed: Mapping[str, Any], carried: Mapping[str, str | None]) -> None:
        super().__init__(feed)
        self.carried = carried

    def __or__(self, other: Any) -> "Continued":  # type: ignore[override]
        return Continued({**self, **other}, self.carried)


def like(original: object, feed: Feed) -> Feed:
    """Return `feed`, as a continuation if `original` is one."""
    return Continued(feed, original.carried) if isinstance(original, Continued) else feed


def chains_of(feeds: Sequence[Feed]) -> list[range]:
    """Return the positions of each sequence. A feed that continues nothing is one by itself."""
    starts = [i for i, feed in enumerate(feeds) if not (i and isinstance(feed, Continued))]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(feeds)], strict=False)]


def links_of(feeds: Iterable[Feed]) -> dict[str, str]:
    """Return the output that feeds each state."""
    carried = (feed.carried for feed in feeds if isinstance(feed, Continued))
    return {name: output for each in carried for name, output in each.items() if output}


def may_be_state(value: object) -> bool:
    """Return whether this is a float array that is not blank, which would equal any other."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or not value.size:
        return False
    return bool(value.any() if value.size == 1 else value.min() != value.max())


def link_feeds(feeds: Iterable[Feed], run: Run, inputs: Container[str] | None) -> Iterator[Feed]:
    """Yield the feeds, as `Continued` where they are. If given, only `inputs` may be states."""
    last: Feed = {}
    links: dict[str, str] = {}
    for number, given in enumerate(feeds):
        is_known = isinstance(given, Continued) and inputs is None
        if not (links or is_known) and (number >= _MOST_STATELESS or len(given) < 2):
            last = dict(given)
            yield last
            continue
        # What stays the same is then held once, however many calls are kept.
        feed = {n: last[n] if _is_same(v, last.get(n)) else v for n, v in given.items()}
        if is_known:
            last = like(given, feed)
        else:
            carried = _carried(feed, last, run, inputs, links)
            last = Continued(feed, carried) if carried else feed
        links |= links_of([last])
        yield last


def _carried(
    feed: Feed, last: Feed, run: Run, inputs: Container[str] | None, links: Mapping[str, str]
) -> dict[str, str | None]:
    made, carried = cache(lambda: run(last) if last else {}), dict[str, str | None]()
    for name, value in feed.items():
        if (inputs is None or name in inputs) and may_be_state(value):
            if value is last.get(name):
                carried |= {name: None} if name in getattr(last, "carried", ()) else {}
            elif output := _source(value, made(), links.get(name), carried.values()):
                carried[name] = output
    return carried


def _source(
    value: Array, made: Mapping[str, Any], likely: str | None, taken: Container[str | None]
) -> str | None:
    names = sorted(made, key=lambda name: (name != likely, name in taken))
    return next((name for name in names if _is_near(value, made[name])), None)


def is_alike(value: object, other: object) -> bool:
    """Return whether both are arrays of one shape and type."""
    if not (isinstance(value, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    return bool(value.shape == other.shape and value.dtype == other.dtype)


def _is_same(value: Any, other: Any) -> bool:
    return is_alike(value, other) and (value is other or np.array_equal(value, other))


def _is_near(value: Array, other: Any) -> bool:
    if not is_alike(value, other):
        return False
    for stride in (value.size // _FIRST_COMPARED | 1, 1):
        ours, theirs = (side.ravel()[::stride].astype(np.float32) for side in (value, other))
        if not np.linalg.norm(ours - theirs) <= _TOLERANCE * np.linalg.norm(ours):
            return False
    return True
