"""Checks the format version of a saved plan or calibration, and tells what damage raises."""

import zipfile
import zlib

from ..core.errors import QuantizerError
from .atomic import PathLike

# What json, numpy and our own readers raise for a file that is not as it was written.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, RuntimeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error),
)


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
