"""Collects histograms on the workers of an executor."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from ..calibration import Histogram, merge_histograms
from ..config import QuantizerConfig
from ..data.feeds import fit_feed, read_feeds
from ..data.padding import Mask
from ..graph.basics import Feed
from ..io.loading import ModelSource
from ..io.paths import user_path
from ..passes.source import apply_steps, open_source
from ..passes.step import Step
from ..planning import FloatGraph
from ..runtime.observer import Collected, Observer, collect_from
from ..runtime.workers import run_on

Shard = Feed | Path


@dataclass(frozen=True)
class Collecting:
    """Holds all that a worker needs. `config` has no data and no callback."""

    model: ModelSource
    steps: tuple[Step, ...]
    tensors: list[str]
    channel_axes: dict[str, int]
    masks: tuple[Mask, ...]
    config: QuantizerConfig

    def __call__(self) -> Callable[[Shard], Collected]:
        model, config = apply_steps(open_source(self.model), self.steps).model, self.config
        budget, libraries = config.memory_budget_mb, config.custom_op_libraries
        observer = Observer(model, self.tensors, budget, libraries, self.masks)
        inputs, size, axes = model.graph.inputs, config.warmup_batch_size, self.channel_axes

        def collect(shard: Shard) -> Collected:
            feeds = read_feeds(shard, inputs, size) if isinstance(shard, Path) else [shard]
            return collect_from((fit_feed(feed, inputs) for feed in feeds), observer, 1, axes)

        return collect


def collect_on(
    executor: Executor,
    model: ModelSource,
    graph: FloatGraph,
    masks: tuple[Mask, ...],
    tensors: list[str],
    shards: Iterable[Shard],
    in_flight: int = 16,
) -> Collected:
    """Collect histograms on workers, which take the user's `model` through the graph's steps."""
    source = graph.source
    config = replace(graph.config, warmup_data=None, metric=None, progress=False)
    sent = _sendable(model, source.size)
    job = Collecting(sent, source.steps, tensors, graph.channel_axes, masks, config)
    histograms, count = dict[str, Histogram](), 0
    for _, (part, batches) in run_on(executor, job, shards, in_flight):
        histograms, count = merge_histograms(histograms, part), count + batches
    return histograms, count


def _sendable(model: ModelSource, size: int) -> ModelSource:
    """Return the model in a form that a worker can load.

    Workers need no shared disk for the model, unless its weights are in other files.
    """
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    if isinstance(model, bytes):
        return model
    path = user_path(model).absolute()
    return path.read_bytes() if path.stat().st_size == size else path
