"""Reads paths as users write them, and tells whether two lead to the same file."""

import os
from collections.abc import Iterable, Sequence
from itertools import permutations
from pathlib import Path

from ..core.errors import QuantizerError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    # Path.expanduser raises on a name such as "~draft".
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _identities(path: PathLike) -> set[object]:
    """Return keys that two paths share if they lead to the same file.

    The resolved name sees through `..` and symbolic links, the inode through hard links.
    """
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return {real}
    return {real, (status.st_dev, status.st_ino)} if status.st_ino else {real}


def check_inputs_stay(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, by any path or link."""
    sources = {identity: path for path in inputs for identity in _identities(path)}
    for output in outputs:
        for identity in _identities(output) & sources.keys():
            raise QuantizerError(
                f"Writing {output} would overwrite the input {sources[identity]}. "
                "Choose another name."
            )


def check_distinct(outputs: Sequence[PathLike]) -> None:
    """Refuse two outputs that are one file, or of which one lies inside the other."""
    for one, other in permutations(outputs, 2):
        is_inside = Path(os.path.realpath(one)).is_relative_to(os.path.realpath(other))
        if is_inside or _identities(one) & _identities(other):
            raise QuantizerError(
                f"The outputs {one} and {other} would take the same place. Give each its own name."
            )
