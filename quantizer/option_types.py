"""Readers for option values: each checks a value and returns a copy in its stored type."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from .choices import Form, ScaleAlgo
from .errors import ConfigError
from .op_ids import OpId
from .op_table import OpSpec, Role
from .propagation import QuantParams
from .rules import PER_CHANNEL

T = TypeVar("T")


def _wrong(value: object, expected: str) -> ConfigError:
    return ConfigError(f"expected {expected}, not {value!r:.80}.")


def optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise _wrong(value, "a whole number of 1 or more")
    return int(value)


def number(above: float = -math.inf, at_most: float = math.inf) -> Callable[[Any], float]:
    def read(value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise _wrong(value, "a number")
        if not above < float(value) <= at_most:
            raise _wrong(value, f"a number above {above} and at most {at_most}")
        return float(value)

    return read


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "a name")
    return value


def _items(value: object) -> list[Any]:
    """A lone value counts as a collection of one."""
    if value is None:
        return []
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if several and isinstance(value, Iterable) else [value]


def _table(value: object, expected: str) -> Mapping[Any, Any]:
    if value is None or (isinstance(value, tuple) and not value):
        return {}
    if not isinstance(value, Mapping):
        raise _wrong(value, expected)
    return value


def names(value: object) -> set[str]:
    return set(map(text, _items(value)))


def op_id(value: object) -> OpId:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise _wrong(value, "an op's name or position")
    return value if isinstance(value, str) else int(value)


def op_ids(value: object) -> set[OpId]:
    return set(map(op_id, _items(value)))


def activation_algo(value: Any) -> ScaleAlgo:
    if ScaleAlgo(value) in PER_CHANNEL:
        raise ConfigError(f"{value} is for weights. Use NONE, MAX, KL, PERCENTILE or MSE.")
    return ScaleAlgo(value)


def rules(value: object) -> dict[str, dict[str, ScaleAlgo]]:
    expected = "{op type: {connection: algorithm}}"
    return {
        text(op_type): {text(c): ScaleAlgo(algo) for c, algo in _table(algos, expected).items()}
        for op_type, algos in _table(value, expected).items()
    }


def overrides(value: object) -> dict[OpId, dict[str, ScaleAlgo | Form]]:
    expected = "{op ID: {connection: algorithm, 'form': form}}"
    return {
        op_id(key): {
            text(name): Form(choice) if name == "form" else ScaleAlgo(choice)
            for name, choice in _table(entry, expected).items()
        }
        for key, entry in _table(value, expected).items()
    }


def scales(value: object) -> dict[str, QuantParams]:
    table = _table(value, "{tensor name: QuantParams}")
    for params in table.values():
        if not isinstance(params, QuantParams):
            raise _wrong(params, "a QuantParams")
    return {text(name): params for name, params in table.items()}


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, "True or False")
    return value


def switches(value: object) -> dict[str, bool]:
    return {text(name): flag(on) for name, on in _table(value, "{name: True or False}").items()}


def path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise _wrong(value, "a path")
    return Path(value)


def paths(value: object) -> tuple[Path, ...]:
    return tuple(map(path, _items(value)))


def custom_ops(value: object) -> tuple[OpSpec, ...]:
    for spec in _items(value):
        if not isinstance(spec, OpSpec) or spec.role not in (Role.IMMUTABLE, Role.RESCALING):
            raise _wrong(spec, "an OpSpec with the role 'immutable' or 'rescaling'")
    return tuple(_items(value))


def progress(value: object) -> object:
    if not isinstance(value, bool) and not callable(value):
        raise _wrong(value, "True, False or a callback (stage, done, total)")
    return value
