"""Describes what the model expects of each input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ...core.errors import DataError
from ...graph.basics import Feed, default_of, is_constant, name_of
from ...graph.protos import holds_maps
from ..sequences import like

Shape = tuple[int, ...]


@dataclass(frozen=True)
class InputSpec:
    """An input spec holds the name, type and shape of one input.

    A dimension is an int where it is fixed, and else a name, or "?".
    """

    name: str
    dtype: ir.DataType | None
    dims: tuple[int | str, ...] | None
    is_sequence: bool
    is_optional: bool
    has_default: bool
    holds_maps: bool

    def takes(self, shape: Shape) -> bool:
        if self.dims is None:
            return True
        pairs = zip(self.dims, shape, strict=False)
        return len(shape) == len(self.dims) and all(isinstance(d, str) or d == n for d, n in pairs)

    @property
    def is_float(self) -> bool:
        """Whether the input takes floats, which one of unknown type is assumed to."""
        return self.dtype is None or self.dtype.is_floating_point()

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(map(str, self.dims or ()))}]"


def specs_of(inputs: Sequence[ir.Value]) -> list[InputSpec]:
    return [_spec(value) for value in inputs]


def without_defaults(specs: Sequence[InputSpec]) -> list[InputSpec]:
    """Return the inputs that have no default. One that has is fed only by name."""
    return [spec for spec in specs if not spec.has_default]


def fit_feed(feed: Feed, inputs: Sequence[ir.Value]) -> Feed:
    """Return the feed's values for these inputs, with the defaults that a pass removed."""
    values = {name_of(value): feed.get(name_of(value), default_of(value)) for value in inputs}
    return like(feed, {name: value for name, value in values.items() if value is not None})


def _spec(value: ir.Value) -> InputSpec:
    has_default = is_constant(value) or default_of(value) is not None
    inner = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    return InputSpec(
        name=name_of(value),
        dtype=value.dtype or None,
        dims=None if value.shape is None else tuple(map(_dimension, value.shape)),
        is_sequence=isinstance(inner, ir.SequenceType),
        is_optional=has_default or isinstance(value.type, ir.OptionalType),
        has_default=has_default,
        holds_maps=holds_maps(value),
    )


def _dimension(dim: Any) -> int | str:
    if isinstance(dim, int):
        return dim if dim > 0 else "?"  # exporters write -1 or 0 for a size they do not know
    return str(dim.value or "?")


def check_shape(shape: Shape, spec: InputSpec, where: str) -> None:
    if spec.dims is None or spec.takes(shape):
        return
    fix = ""
    if len(shape) == len(spec.dims) - 1:
        fix = " If this is a single sample, add the batch axis, as in array[None]."
    elif len(shape) == len(spec.dims) + 1:
        fix = " Drop the extra axis, or pass stacked batches as one array, outside any list."
    elif len(shape) == 4 and spec.takes((shape[0], shape[3], shape[1], shape[2])):
        fix = " If the channels are last, move them with array.transpose(0, 3, 1, 2)."
    elif (length := fixed_length(spec)) and spec.takes((length, *shape[1:])):
        fix = f" Make every batch {length} long (drop_last=True, for a DataLoader)."
    raise DataError(
        f"{where}: the input {spec.name!r} has shape {list(shape)} (rank {len(shape)}), but the "
        f"model expects {spec.shape_text} (rank {len(spec.dims)}).{fix}"
    )


def fixed_length(spec: InputSpec) -> int | None:
    """Return the length of the input's first axis, if the model fixes it."""
    return spec.dims[0] if spec.dims and isinstance(spec.dims[0], int) else None
