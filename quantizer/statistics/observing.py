"""Opens the float model so that it hands over its inner tensors."""

from collections.abc import Sequence

from ..data.padding import Mask
from ..planning import FloatGraph
from ..runtime.observer import Observer


def observer_of(graph: FloatGraph, tensors: Sequence[str], masks: Sequence[Mask] = ()) -> Observer:
    """Returns a function that runs a feed, and yields the `tensors` without their padding."""
    config = graph.config
    return Observer(
        graph.model, tensors, config.memory_budget_mb, config.custom_op_libraries, masks
    )
