"""Finds, before the long work, an output that cannot be written or would destroy an input."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ..core.errors import QuantizerError
from ..io.atomic import PathLike, replacing
from ..io.external_data import ExternalData
from ..io.paths import check_inputs_stay, identities, user_path


class _Abandoned(Exception):
    """Leaves a trial write before it replaces anything."""


def beside(path: PathLike, suffix: str) -> Path:
    """A file that is written along with `path`, which is where its links lead."""
    return Path(os.path.realpath(user_path(path)) + suffix)


def model_files(path: PathLike) -> list[Path]:
    """The model's file, and those of its external data."""
    # Loading it in earnest names what is wrong, and a pipe can be read only once.
    with suppress(OSError, ValueError, TypeError, DecodeError):
        if Path(path).is_file():
            proto = onnx.load_model(path, format="protobuf", load_external_data=False)
            return [Path(path), *ExternalData(Path(path)).files(proto)]
    return [Path(path)]


def check_distinct(outputs: Sequence[PathLike], inputs: Iterable[PathLike]) -> None:
    check_inputs_stay(outputs, inputs)
    for one, other in permutations(outputs, 2):
        is_inside = Path(os.path.realpath(one)).is_relative_to(os.path.realpath(other))
        if is_inside or identities(one) & identities(other):
            raise QuantizerError(
                f"The outputs {one} and {other} would take the same place. Give each its own name."
            )


def check_writable(path: PathLike) -> None:
    """Start the real write and abandon it, so that the two cannot disagree."""
    with suppress(_Abandoned), replacing(path) as draft:
        draft.touch()
        raise _Abandoned
