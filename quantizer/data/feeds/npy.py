"""Opens .npy and .npz files, reading no more than is asked for and unpickling nothing."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from ...core.errors import DataError
from ...graph.basics import Array
from ...io.external_data import LFS_HEADER
from .specs import Shape

SUFFIXES = (".npy", ".npz")
_DAMAGE = (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class _Member:
    """Stands for an array in an .npz file, which is read only if it is needed."""

    path: Path
    name: str

    @property
    def shape(self) -> Shape:
        with self._open() as file:
            return _read_header(file, self.path)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self._open() as file:
            _read_header(file, self.path)
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _reading(self.path), zipfile.ZipFile(self.path) as zipped, zipped.open(self.name) as f:
            yield f


def list_files(path: Path) -> list[Path]:
    """Return the file itself, or a folder's data files, with 2.npy before 10.npy."""
    with _reading(path):
        if not path.is_dir():
            return [path]
        visible = [file for file in path.iterdir() if not file.name.startswith(".")]
        files = [file for file in visible if file.suffix.lower() in SUFFIXES and not file.is_dir()]
    if not files:
        raise DataError(f"The folder '{path}' has no .npy or .npz file directly in it, or picture.")
    return sorted(files, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", path.name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def open_file(path: Path) -> Iterable[Any]:
    """Return the arrays of a .npy file, or one dict or tuple with those of an .npz file."""
    with _reading(path), path.open("rb") as file:
        start = file.read(64)
        file.seek(0)
        if start.startswith(npy.MAGIC_PREFIX):
            return _appended_arrays(path)
        if not start.startswith(b"PK"):
            raise DataError(f"The data file '{path}' {_what_else(start)}")
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise DataError(f"The data file '{path}' holds no arrays. Write it with numpy.savez.")
    members = {name.removesuffix(".npy"): _Member(path, name) for name in names}
    unnamed = [f"arr_{i}" for i in range(len(members))]
    return [tuple(map(members.get, unnamed)) if set(unnamed) == set(members) else members]


def _appended_arrays(path: Path) -> Iterator[Array]:
    """Yield every array that was saved to one .npy file, where numpy.load gives only the first."""
    with _reading(path), path.open("rb") as file:
        while file.peek(1):
            shape, is_fortran, dtype = _read_header(file, path)
            start, size = file.tell(), math.prod(shape) * dtype.itemsize
            order: Literal["F", "C"] = "F" if is_fortran else "C"
            yield (
                np.memmap(path, dtype, "r", start, shape, order) if size else np.empty(shape, dtype)
            )
            file.seek(start + size)


def _what_else(start: bytes) -> str:
    if not start:
        return "is empty. Write it again."
    if start.startswith(LFS_HEADER):
        return "is a Git LFS pointer. Fetch the real file with `git lfs pull`."
    return "is not an .npy or .npz file, and pickles are never read. Write it with numpy.save."


def _read_header(file: IO[bytes], path: Path) -> tuple[Shape, bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError(
            f"The data file '{path}' holds pickled Python objects, which are never read. "
            "Save plain arrays with numpy.savez, one file for each batch if their shapes differ."
        )
    return shape, is_fortran, dtype


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise DataError(f"The data file or folder '{path}' does not exist.") from error
    except OSError as error:
        raise DataError(f"Cannot read the data in '{path}': {error}") from error
    except _DAMAGE as error:
        raise DataError(
            f"The data file '{path}' is truncated or corrupt ({error}). Write it again."
        ) from error
