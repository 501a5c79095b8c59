"""Spreads scales through scale-immutable ops, in both directions, to a fixed point."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .params import QuantParams
from .quant_spec import QuantSpec


class Link(NamedTuple):
    """A link joins two tensors with the same quantized values: target = factor * source."""

    source: str
    target: str
    factor: float = 1.0


class Join(NamedTuple):
    """A join is a concatenation, whose output must cover its widest input."""

    sources: tuple[str, ...]
    target: str
    spec: QuantSpec  # of the output


_Neighbours = Mapping[str, list[tuple[str, float]]]


def _neighbours(links: Iterable[Link]) -> _Neighbours:
    neighbours = defaultdict(list)
    for link in links:
        neighbours[link.source].append((link.target, link.factor))
        neighbours[link.target].append((link.source, 1 / link.factor))
    return neighbours


def _walk(
    start: str, neighbours: _Neighbours, done: Mapping[str, object]
) -> Iterator[tuple[str, float]]:
    """Yield the tensors linked to `start`, with their factors, but none past a `done` one."""
    queue, seen = deque([(start, 1.0)]), {start}
    while queue:
        name, factor = queue.popleft()
        for other, ratio in neighbours.get(name, ()):
            if other not in seen and other not in done:
                seen.add(other)
                queue.append((other, factor * ratio))
                yield other, factor * ratio


def find_groups(links: Iterable[Link]) -> dict[str, str]:
    """Return, for each linked tensor, one name for all the tensors that share its scale."""
    neighbours = _neighbours(links)
    groups: dict[str, str] = {}
    for name in neighbours:
        if name not in groups:
            groups[name] = name
            groups.update({other: name for other, _ in _walk(name, neighbours, groups)})
    return groups


def propagate(
    known: Mapping[str, QuantParams], links: Iterable[Link], joins: Sequence[Join] = ()
) -> dict[str, QuantParams]:
    """Give a scale to every tensor that one of `known` reaches.

    Known scales never change. Where two compete for a tensor the earlier wins, so list inputs
    before outputs. `joins` come in the order in which they run.
    """
    neighbours = _neighbours(links)
    scales = dict(known)

    def settle(name: str, params: QuantParams) -> None:
        scales[name] = params
        for other, factor in _walk(name, neighbours, scales):
            scales[other] = replace(params, scale=params.scale * factor, origin="propagated")

    for name, params in known.items():
        settle(name, params)
    count = -1
    while count != len(scales):
        count = len(scales)
        for join in joins:
            if join.target not in scales and all(name in scales for name in join.sources):
                settle(join.target, _cover([scales[name] for name in join.sources], join.spec))
        for join in reversed(joins):
            for name in join.sources:
                if join.target in scales and name not in scales:
                    settle(name, replace(scales[join.target], origin="propagated"))
    return scales


def _cover(parts: Sequence[QuantParams], spec: QuantSpec) -> QuantParams:
    low, high = min(p.range[0] for p in parts), max(p.range[1] for p in parts)
    # Reusing a part's parameters exactly lets the kernel copy that part's values.
    widest = next((p for p in parts if p.range == (low, high)), spec.for_range(low, high))
    return replace(widest, origin="propagated")
