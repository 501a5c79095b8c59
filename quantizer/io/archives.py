"""Reads and writes files that are a zip of .npy arrays, and refuses pickles."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..core.errors import DataError
from ..graph.basics import Array
from .atomic import PathLike, replacing
from .paths import user_path
from .versions import DAMAGE

T = TypeVar("T")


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
