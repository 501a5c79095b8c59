"""Opens the float model: for its inner tensors, its recorded states, and its padding."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from ..config import QuantizerConfig
from ..data.feeds import fit_feed
from ..data.padding import Mask, find_masks
from ..evaluation.target_runtime import opener_for
from ..graph.basics import Feed
from ..planning import FloatGraph
from ..runtime.drivers import Outputs, lazy_runner
from ..runtime.observer import Observer
from ..runtime.sessions import core_count, open_briefly


def observer_of(graph: FloatGraph, tensors: Sequence[str], masks: Sequence[Mask] = ()) -> Observer:
    """Return a function that runs a feed, and yields the `tensors` without their padding."""
    config = graph.config
    return Observer(
        graph.model, tensors, config.memory_budget_mb, config.custom_op_libraries, masks
    )


def replay_runner(model: ir.Model, config: QuantizerConfig) -> Callable[[Feed], Outputs]:
    """Return a function that runs a recorded call, to restore the state that followed it."""
    run = lazy_runner(model, opener_for(config), core_count())
    return lambda feed: run(fit_feed(feed, model.graph.inputs))


def padding_masks(
    model: ir.Model, config: QuantizerConfig, feeds: Sequence[Feed]
) -> tuple[Mask, ...]:
    """Return the inputs that mark padding, as these feeds show."""
    opener = partial(open_briefly, libraries=config.custom_op_libraries)
    return find_masks(feeds, lazy_runner(model, opener))
