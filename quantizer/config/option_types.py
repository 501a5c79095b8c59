"""Readers for option values: each checks a value and returns a copy in its stored type."""

import math
import os
import reprlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from ..core.choices import Form, ScaleAlgo
from ..core.errors import ConfigError, suggest
from ..graph.op_ids import OpId
from ..io.paths import user_path
from ..ops.op_spec import OpSpec, Role
from ..propagation import QuantParams
from ..propagation.params import Origin
from .connections import PER_CHANNEL, spelled, spelled_spec

K = TypeVar("K")
T = TypeVar("T")

_MOST_THREADS = 1024  # the runtime starts every one, and aborts if it cannot


def _wrong(value: object, expected: str) -> ConfigError:
    return ConfigError(f"expected {expected}, not {reprlib.repr(value)}.")


def unique(pairs: Iterable[tuple[K, T]]) -> dict[K, T]:
    table: dict[K, T] = {}
    for key, value in pairs:
        if key in table:
            raise ConfigError(f"{key!r} is given twice. Keep one.")
        table[key] = value
    return table


def field_name(name: object, known: Collection[str], kind: str) -> str:
    """Letter case does not count, and a hyphen stands for an underscore."""
    found = spelled(text(name).strip().replace("-", "_"), known)
    if found not in known:
        raise ConfigError(f"There is no {kind} {name!r:.80}. {suggest(found[:80], known)}")
    return found


def by_field(table: Mapping[Any, T], known: Collection[str], kind: str) -> dict[str, T]:
    return unique((field_name(key, known, kind), value) for key, value in table.items())


def optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def _whole(value: object) -> int:
    if isinstance(value, float) and value.is_integer():  # as some JSON writers spell it
        return int(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise _wrong(value, "a whole number")
    return int(value)


def count(value: object) -> int:
    if _whole(value) < 1:
        raise _wrong(value, "a whole number of 1 or more")
    return _whole(value)


def threads(value: object) -> int:
    if not 1 <= _whole(value) <= _MOST_THREADS:
        raise _wrong(value, f"a whole number of 1 or more, and at most {_MOST_THREADS}")
    return _whole(value)


def number(above: float = -math.inf, at_most: float = math.inf) -> Callable[[Any], float]:
    def read(value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise _wrong(value, "a number")
        if not abs(value) <= sys.float_info.max:  # type: ignore[operator]
            raise _wrong(value, "a finite number")
        if not above < float(value) <= at_most:
            raise _wrong(value, f"a number above {above} and at most {at_most}")
        return float(value)

    return read


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "a name")
    return str(value)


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
        op_id(key): unique(_override(*item) for item in _table(entry, expected).items())
        for key, entry in _table(value, expected).items()
    }


def _override(name: object, choice: Any) -> tuple[str, ScaleAlgo | Form]:
    if text(name).lower() == "form":
        return "form", Form(choice)
    return text(name), ScaleAlgo(choice)


def table_of(read: Callable[[Any], T], expected: str) -> Callable[[Any], dict[str, T]]:
    """A reader for `{name: value}`."""

    def read_entry(name: object, entry: object) -> T:
        try:
            return read(entry)
        except ConfigError as error:
            raise ConfigError(f"{name!r}: {error}") from None

    return lambda value: {text(k): read_entry(k, v) for k, v in _table(value, expected).items()}


def _row(
    table: Mapping[Any, Any], readers: Mapping[str, Callable[[Any], object]], *required: str
) -> dict[str, Any]:
    row = by_field(table, readers, "key")
    for key in required:
        if key not in row:
            raise ConfigError(f"the key {key!r} is missing.")
    return {key: readers[key](value) for key, value in row.items()}


def _steps(value: object) -> object:
    steps = np.array(value, object)
    if any(kind is bool or not issubclass(kind, Real) for kind in set(map(type, steps.ravel()))):
        raise _wrong(value, "a scale that is a number, or a list with one for each channel")
    return steps


def _origin(value: object) -> str:
    return field_name(value, get_args(Origin), "origin")


def _quant_params(value: object) -> QuantParams:
    if isinstance(value, Mapping):
        readers: dict[str, Callable[[Any], object]] = {
            "scale": _steps,
            "zero_point": _whole,
            "dtype": lambda name: text(name).lower(),
            "axis": optional(_whole),
            "origin": _origin,
        }
        try:
            with np.errstate(over="ignore"):  # QuantParams refuses the infinity
                value = QuantParams(**_row(value, readers, "scale"))
        except (ValueError, OverflowError) as error:
            raise ConfigError(f"{error}.") from None
    if not isinstance(value, QuantParams):
        raise ConfigError(
            f"{_wrong(value, 'a QuantParams or a table')} A number alone could be a step or a "
            "range, and says nothing of the sign. For real = scale * (code - zero_point), "
            'write {scale = 0.02, zero_point = 128, dtype = "uint8"}.'
        )
    if np.size(value.scale) > 1 and value.axis is None:
        raise ConfigError("a scale for each channel needs the `axis` of the channels.")
    return value


scales = table_of(_quant_params, "{tensor name: QuantParams}")


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, "True or False")
    return value


switches = table_of(flag, "{name: True or False}")


def path(value: object, folder: Path = Path()) -> Path:
    """Paths are stored absolute, so that they mean the same file from any folder."""
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise _wrong(value, "a path")
    full = (folder / user_path(value)).absolute()
    # The file itself stays unresolved: the target of a link may lack the suffix.
    return Path(os.path.realpath(full.parent), full.name) if ".." in full.parts else full


def paths(value: object) -> tuple[Path, ...]:
    return tuple(map(path, _items(value)))


def is_paths(value: object) -> bool:
    """Whether this is a path or a list of them. An iterator is left unread."""
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def data(value: object) -> object:
    if not is_paths(value):
        return value
    return list(paths(value)) if isinstance(value, list | tuple) else path(value)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(text, _items(value)))


def _range(value: object) -> tuple[float, ...]:
    ends = tuple(map(number(), _items(value)))
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise _wrong(value, "a range [low, high]")
    return ends


def _op_spec(value: object) -> OpSpec:
    readers: dict[str, Callable[[Any], object]] = {
        "op_type": text,
        "role": Role,
        "data": _texts,
        "weights": _texts,
        "bias": optional(text),
        "weight_axis": _whole,
        "kernel": optional(text),
        "output_range": optional(_range),
        "domain": text,
    }
    table = asdict(value) if isinstance(value, OpSpec) else value
    if not isinstance(table, Mapping):
        raise _wrong(value, "an OpSpec, or a table with its op_type and role")
    spec = OpSpec(**_row(table, readers, "op_type", "role"))
    if spec.role not in (Role.IMMUTABLE, Role.RESCALING):
        raise _wrong(str(spec.role), "the role 'immutable' or 'rescaling'")
    return spelled_spec(spec)


def custom_ops(value: object) -> tuple[OpSpec, ...]:
    return tuple(map(_op_spec, _items(value)))


def function(value: object) -> object:
    if not callable(value):
        raise _wrong(value, "a function")
    return value


def progress(value: object) -> object:
    if not isinstance(value, bool) and not callable(value):
        raise _wrong(value, "True, False or a callback (stage, done, total)")
    return value
