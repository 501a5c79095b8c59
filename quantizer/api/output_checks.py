"""Finds, before the long work, an output that cannot be written or would destroy an input."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ..core.atomic import PathLike, replacing
from ..core.errors import QuantizerError
from ..core.external_data import ExternalData
from ..core.paths import user_path


class _Abandoned(Exception):
    """Leaves a trial write before it replaces anything."""


def beside(path: PathLike, suffix: str) -> Path:
    """A file that is written along with `path`, which is where its links lead."""
    return Path(os.path.realpath(user_path(path)) + suffix)


def model_files(path: PathLike) -> list[Path]:
    """The model's file, and those of its external data."""
    try:
        proto = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (OSError, ValueError, DecodeError):  # loading it in earnest names the cause
        return [Path(path)]
    return [Path(path), *ExternalData(Path(path)).files(proto)]


def check_distinct(outputs: Sequence[PathLike], inputs: Iterable[PathLike]) -> None:
    sources = {identity: path for path in inputs for identity in _identities(path)}
    for output in outputs:
        for identity in _identities(output) & sources.keys():
            raise QuantizerError(
                f"Writing {output} would overwrite the input {sources[identity]}. "
                "Choose another name."
            )
    for one, other in permutations(outputs, 2):
        is_inside = Path(os.path.realpath(one)).is_relative_to(os.path.realpath(other))
        if is_inside or _identities(one) & _identities(other):
            raise QuantizerError(
                f"The outputs {one} and {other} would take the same place. Give each its own name."
            )


def _identities(path: PathLike) -> set[object]:
    """The resolved name sees through `..` and symbolic links, the inode through hard links."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return {real}
    return {real, (status.st_dev, status.st_ino)} if status.st_ino else {real}


def check_writable(path: PathLike) -> None:
    """Start the real write and abandon it, so that the two cannot disagree."""
    with suppress(_Abandoned), replacing(path) as draft:
        draft.touch()
        raise _Abandoned
