"""Reads and writes zips of .npy arrays, without pickles, and checks a stored file's version."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..core.errors import DataError, QuantizerError
from ..graph.basics import Array
from .atomic import PathLike, replacing
from .paths import user_path

T = TypeVar("T")

# What json, numpy and our own readers raise for a file that is not as it was written.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, RuntimeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error),
)


def save_archive(
    path: PathLike, arrays: Mapping[str, Array], inputs: Iterable[Path] = (), private: bool = False
) -> None:
    with replacing(path, inputs=inputs, private=private) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_archive(
    path: PathLike, read: Callable[[Mapping[str, Array], PathLike], T], kind: type[T]
) -> T:
    try:
        with user_path(path).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return read(arrays, path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except DAMAGE as error:
        name = kind.__name__
        raise DataError(
            f"{path} is no {name.lower()}, or is damaged. Pass a file that {name}.save wrote."
        ) from error


def check_version(
    found: object, current: int, path: PathLike, kind: str, error: type[QuantizerError]
) -> None:
    """Raise `error` for a later release's file, and ValueError for a version that none writes."""
    if type(found) is int and 1 <= found <= current:
        return
    if isinstance(found, int) and found > current:
        raise error(
            f"{path} has {kind} format {found}, and this release reads up to {current}. "
            "Upgrade onnx-int8-quantizer."
        )
    raise ValueError(f"its version is {found!r:.40}")
