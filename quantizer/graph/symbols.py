"""Represents sizes unknown until a call as expressions, which are equal only if the sizes are."""

import math
from collections import Counter
from collections.abc import Iterable

Size = int | str  # a string is the name of an unknown size, which is never negative
Dims = tuple[Size, ...]

PRODUCT, SUM, _BROADCAST = " * ", " + ", " | "


class _Expression(str):
    """A name made of others. Their order is fixed, so that equal expressions are equal strings."""

    operator: str
    parts: Dims


def _combined(operator: str, parts: Iterable[Size], neutral: int) -> Size:
    kept = tuple(sorted((part for part in parts if part != neutral), key=str))
    if len(kept) < 2:
        return kept[0] if kept else neutral
    expression = _Expression(f"({operator.join(map(str, kept))})")
    expression.operator, expression.parts = operator, kept
    return expression


def _split(operator: str, sizes: Iterable[Size]) -> tuple[list[int], list[str]]:
    """Return the numbers and the names that the operator joins."""
    parts: list[Size] = []
    for size in sizes:
        is_joined = isinstance(size, _Expression) and size.operator == operator
        parts += size.parts if isinstance(size, _Expression) and is_joined else [size]
    return [p for p in parts if isinstance(p, int)], [p for p in parts if isinstance(p, str)]


def parts_of(size: Size) -> tuple[str, Dims]:
    """Return an expression's operator and what that joins. Any other size has neither."""
    return (size.operator, size.parts) if isinstance(size, _Expression) else ("", ())


def unknowns_in(size: Size) -> set[str]:
    """Return the names of the unknown sizes that a size is made of."""
    if isinstance(size, _Expression):
        return set[str]().union(*map(unknowns_in, size.parts))
    return {size} if isinstance(size, str) else set()


def product(*sizes: Size) -> Size:
    numbers, names = _split(PRODUCT, sizes)
    return _combined(PRODUCT, [math.prod(numbers), *names], 1) if all(numbers) else 0


def total(*sizes: Size) -> Size:
    numbers, names = _split(SUM, sizes)
    return _combined(SUM, [sum(numbers), *names], 0)


def broadcast(*sizes: Size) -> Size:
    """Return the size that results if they can be broadcast together. Any unknown one may be 1."""
    numbers, names = _split(_BROADCAST, sizes)
    return next((n for n in numbers if n != 1), _combined(_BROADCAST, set(names), 1))


def fits(small: Size, large: Size) -> bool:
    """Return whether broadcasting the two, if it succeeds, leaves `large` as it is."""
    return broadcast(large, small) == large


def quotient(size: Size, divisor: Size) -> Size | None:
    """Return the size divided by the divisor, or None unless the divisor cancels out."""
    (above, names), (below, others) = _split(PRODUCT, [size]), _split(PRODUCT, [divisor])
    if not all(below) or math.prod(above) % math.prod(below) or Counter(others) - Counter(names):
        return None
    rest = Counter(names) - Counter(others)
    return product(math.prod(above) // math.prod(below), *rest.elements())


def factors(size: Size) -> set[str]:
    """Return the unknown sizes that a size is a multiple of."""
    return set(_split(PRODUCT, [size])[1])


def is_positive(size: Size, positive: set[str]) -> bool:
    """Return whether a size cannot be 0, given that the sizes in `positive` cannot."""
    if isinstance(size, int):
        return size > 0
    if size in positive or not isinstance(size, _Expression):
        return size in positive
    parts = (is_positive(part, positive) for part in size.parts)
    return any(parts) if size.operator == SUM else all(parts)
