"""Turns one batch's values into private arrays of the model's types, without losing anything."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...core.errors import DataError
from ...graph.basics import Array, Feed
from ...io.text import without_values
from .specs import InputSpec, check_shape

_OVERFLOW = "Some values overflow that type. Scale or clip them."


def is_array(value: Any) -> bool:
    """Return whether this is an array or some framework's tensor."""
    return hasattr(value, "__array__") or callable(getattr(value, "numpy", None))


def to_numpy(value: Any) -> Array:
    """Return the value as an array, which may share its memory."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if any(name in str(value.dtype) for name in ("bfloat16", "float8")):  # numpy has neither
            value = value.float()
    return np.asarray(value.numpy() if callable(getattr(value, "numpy", None)) else value)


def as_array(value: Any, spec: InputSpec, where: str) -> Array:
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{where}: the input {spec.name!r} is not a rectangular array: "
            f"{without_values(str(error))}"
        ) from None
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        raise DataError(
            f"{where}: the input {spec.name!r} is a {type(value).__name__} of dtype object. "
            "Pass an array of numbers, or of strings for a string input."
        )
    # Python's 1 is as good as 1.0: whoever writes a list chooses no dtype.
    untyped = not is_array(value) and array.dtype == np.int_
    return array.astype(float) if untyped and spec.dtype and spec.is_float else array


def make_feed(named: Mapping[str, Any], specs: Sequence[InputSpec], where: str) -> Feed:
    feed: dict[str, Any] = {}
    arrays: list[tuple[str, Array]] = []
    for spec in specs:
        if spec.name not in named:
            continue
        value = named[spec.name]
        if spec.holds_maps:
            feed[spec.name] = _maps(value, spec, where)
            continue
        if spec.is_sequence and not isinstance(value, list | tuple):
            raise DataError(f"{where}: the input {spec.name!r} is a sequence. Pass a list.")
        tensors = [_tensor(item, spec, where) for item in (value if spec.is_sequence else [value])]
        feed[spec.name] = tensors if spec.is_sequence else tensors[0]
        arrays += [(spec.name, tensor) for tensor in tensors if tensor.size]
    _check_finite(arrays, where)
    return feed


def _maps(value: Any, spec: InputSpec, where: str) -> Any:
    if isinstance(value, list | tuple):
        return [_maps(item, spec, where) for item in value]
    if not isinstance(value, Mapping):
        raise DataError(f"{where}: the input {spec.name!r} is a map. Pass a dict under that name.")
    return {
        key: item.item() if isinstance(item, np.generic) else item for key, item in value.items()
    }


def _tensor(value: Any, spec: InputSpec, where: str) -> Array:
    array = as_array(value, spec, where)
    if not spec.is_sequence:
        check_shape(array.shape, spec, where)
    if spec.dtype is None:
        return np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.size and (fault := _conversion_fault(array, spec, spec.dtype)):
        expected = "strings" if spec.dtype == ir.DataType.STRING else spec.dtype.numpy()
        raise DataError(
            f"{where}: the input {spec.name!r} has dtype {array.dtype}, but the model expects "
            f"{expected}. {fault}"
        )
    if spec.dtype == ir.DataType.STRING:
        texts = [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in array.flat]
        return np.array(texts, object).reshape(array.shape)
    # Always a copy: the source may refill its buffer while this feed is still in use.
    copy = np.array(array, spec.dtype.numpy(), order="C")
    # Sessions exchange bfloat16 as float32, which NumPy knows as a float.
    return copy.astype(np.float32) if spec.dtype == ir.DataType.BFLOAT16 else copy


def _conversion_fault(array: Array, spec: InputSpec, dtype: ir.DataType) -> str | None:
    """Return what would go wrong in the conversion, and what to do about it."""
    target = dtype.numpy()
    if dtype == ir.DataType.STRING:
        return None if array.dtype.kind in "OSTU" else "Pass text."
    if array.dtype == target or (target.kind == "c" and array.dtype.kind in "fc"):
        return None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        return "Pass real numbers."
    if not spec.is_float:
        return _integer_fault(array, target)
    if array.dtype.kind in "iu" and array.ndim:
        return (
            "Integers, such as raw pixels, usually mean that the preprocessing is missing. Scale "
            f"them as at inference time, or call .astype('{target}') if they are right as they are."
        )
    with np.errstate(over="ignore"):
        overflows = np.any(np.isfinite(array) & ~np.isfinite(array.astype(target)))
    return _OVERFLOW if overflows else None


def _integer_fault(array: Array, target: np.dtype[Any]) -> str | None:
    if array.dtype.kind not in "biu" and not np.all(np.isfinite(array) & (array == np.rint(array))):
        return "Some values are not whole numbers. Check the inputs' order, or round the values."
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(target)
    ends = [array.argmin(), array.argmax()]
    return _OVERFLOW if any(int(array.flat[i]) != int(converted.flat[i]) for i in ends) else None


def _check_finite(arrays: list[tuple[str, Array]], where: str) -> None:
    """Refuse an input with no finite value, unless it is an infinite mask beside other numbers."""
    broken = [(n, a) for n, a in arrays if a.dtype != object and not np.isfinite(a).any()]
    for name, array in broken:
        if len(broken) == len(arrays) or np.isnan(array).any():
            raise DataError(
                f"{where}: the input {name!r} has no finite value, only NaN or infinity. "
                "Check the preprocessing, or leave this batch out."
            )
