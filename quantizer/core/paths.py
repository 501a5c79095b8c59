"""Paths as users write them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as "~draft".
    return Path(os.path.expanduser(path))  # noqa: PTH111
