"""Turns the user's batches into feeds that fit the model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .errors import DataError
from .graphs import Feed, name_of


def read_feeds(data: Any, inputs: Sequence[ir.Value], batch_size: int | None) -> Iterator[Feed]:
    if isinstance(data, np.ndarray):
        size = batch_size or len(data)
        data = [data[i : i + size] for i in range(0, len(data), size)]
    for number, batch in enumerate(data):
        named = batch if isinstance(batch, Mapping) else {name_of(inputs[0]): batch}
        for value in inputs:
            if value.name not in named:
                raise DataError(f"Batch {number} has nothing for the input {value.name!r}.")
        yield {
            name_of(v): np.asarray(named[v.name], v.dtype.numpy() if v.dtype else None, order="C")
            for v in inputs
        }


def count_feeds(data: Any, inputs: Sequence[ir.Value], batch_size: int | None) -> int | None:
    """How many feeds there will be, where that is known without reading them."""
    return len(data) if isinstance(data, list) else None
