"""Reads paths as users write them, and tells whether two lead to the same file."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..core.errors import QuantizerError


def user_path(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as "~draft".
    return Path(os.path.expanduser(path))  # noqa: PTH111


def identities(path: str | os.PathLike[str]) -> set[object]:
    """Return keys that two paths share if they lead to the same file.

    The resolved name sees through `..` and symbolic links, the inode through hard links.
    """
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return {real}
    return {real, (status.st_dev, status.st_ino)} if status.st_ino else {real}


def check_inputs_stay(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Refuse an output that is one of the inputs, by any path or link."""
    sources = {identity: path for path in inputs for identity in identities(path)}
    for output in outputs:
        for identity in identities(output) & sources.keys():
            raise QuantizerError(
                f"Writing {output} would overwrite the input {sources[identity]}. "
                "Choose another name."
            )
