"""Named arrays in an .npz file: the same bytes for the same arrays, and nothing pickled."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .graphs import Array


def write_arrays(path: Path, arrays: Mapping[str, Array], compress: bool = False) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, Array]:
    """Raises OSError or ValueError for a file that is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError) as error:
        raise ValueError(str(error)) from error
