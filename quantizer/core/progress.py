"""Reports progress: as a tqdm bar, to the user's callback, or not at all."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")
Progress = Callable[[str, int, int | None], object]


def track(
    items: Iterable[T], stage: str, progress: bool | Progress, total: int | None = None
) -> Iterator[T]:
    total = len(items) if isinstance(items, Sized) else total
    if callable(progress):
        progress(stage, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            progress(stage, done, total)
    elif progress and is_open(sys.stderr):
        with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets text
            from tqdm.auto import tqdm

        yield from tqdm(items, stage, total, leave=False)
    else:
        yield from items


def is_open(stream: object) -> bool:
    """Return whether a standard stream can be written to.

    A program without a console has None for its streams, and a daemon may close them.
    """
    return stream is not None and not getattr(stream, "closed", False)
