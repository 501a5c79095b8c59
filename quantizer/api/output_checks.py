"""Finds, before the long work, an output that cannot be written or would destroy an input."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from ..core.atomic import PathLike, replacing
from ..core.errors import QuantizerError
from ..core.paths import check_inputs_stay, identities, user_path


class _Abandoned(Exception):
    """Leaves a trial write before it replaces anything."""


def beside(path: PathLike, suffix: str) -> Path:
    """A file that is written along with `path`, which is where its links lead."""
    return Path(os.path.realpath(user_path(path)) + suffix)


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
