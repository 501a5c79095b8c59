"""One pass over the warm-up data, of which the first feeds are needed early."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import onnx_ir as ir

from ..core.errors import DataError
from ..core.graphs import Feed
from ..core.progress import Progress, track
from .feeds import count_feeds, read_feeds

_FIRST_FEEDS = 2


class Warmup:
    """`first` holds the feeds that rewrite rules are checked on. Iterating gives them again."""

    def __init__(
        self,
        data: Any,
        inputs: Sequence[ir.Value],
        batch_size: int | None,
        progress: bool | Progress,
    ) -> None:
        self.data, self._progress = data, progress
        self._shape = (list(inputs), batch_size)
        self._rest = iter(()) if data is None else read_feeds(data, *self._shape)
        self.first = list(islice(self._rest, _FIRST_FEEDS))
        if data is not None:
            self.require()

    def require(self) -> None:
        if not self.first:
            raise DataError(
                "There are no warm-up batches. Pass warmup_batches, or set warmup_data."
            )

    def __iter__(self) -> Iterator[Feed]:
        if not self.first:
            return iter(())
        total = count_feeds(self.data, *self._shape)
        return track(chain(self.first, self._rest), "calibrate", self._progress, total)
