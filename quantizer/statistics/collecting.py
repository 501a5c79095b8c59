"""Collects histograms from the float model, into the `Statistics` that later stages read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..calibration import Histogram, collect
from ..data.altered import alterations
from ..data.feeds.specs import specs_of
from ..data.padding import Mask
from ..graph.basics import Feed
from ..planning import FloatGraph, Ranges
from ..planning.bounds import past_unseen_branches, sizing_inputs
from ..runtime.sessions import core_count
from .layer_inputs import LayerInput, Slot, sample_inputs
from .observing import observer_of
from .range_probes import probe_ranges
from .work import Work


@dataclass(frozen=True)
class Statistics:
    """What running the float model on the warm-up data has shown."""

    ranges: Ranges
    masks: tuple[Mask, ...] = ()  # the inputs that mark padding
    links: Mapping[str, str] = field(default_factory=dict)  # from a state's input to its output
    one_sided_ifs: tuple[str, ...] = ()  # the Ifs at which every batch went the same way
    # Only tuning and a failed check need these, so they are empty until then.
    work: Mapping[str, Work] = field(default_factory=dict)
    layer_inputs: Mapping[Slot, LayerInput] = field(default_factory=dict)


def collect_histograms(
    graph: FloatGraph, feeds: Iterable[Feed], tensors: Sequence[str], masks: Sequence[Mask]
) -> dict[str, Histogram]:
    """Runs the feeds once, and returns a histogram for each of the `tensors`."""
    return collect(feeds, observer_of(graph, tensors, masks), core_count(), graph.channel_axes)


def with_doubts(
    graph: FloatGraph, statistics: Statistics, tensors: Sequence[str], feeds: Sequence[Feed]
) -> Statistics:
    """Marks those of the `tensors` whose range may not hold on calls unlike the `feeds`."""
    model, histograms = graph.model, statistics.ranges.histograms
    own = {name: histograms[name] for name in tensors if name in histograms}
    altered = alterations(feeds, specs_of(model.graph.inputs), sizing_inputs(model))
    own = probe_ranges(own, observer_of(graph, list(own), statistics.masks), altered)
    unseen = past_unseen_branches(model.graph, statistics.one_sided_ifs)
    for name in own.keys() & unseen.keys():
        doubt = f"its range depends on a branch of {unseen[name]!r} that no warm-up batch takes"
        own[name] = replace(own[name], doubt=doubt)
    return replace(statistics, ranges=Ranges({**histograms, **own}, graph.config.percentile))


def with_layer_inputs(
    graph: FloatGraph, statistics: Statistics, feeds: Sequence[Feed]
) -> Statistics:
    """Adds samples of what each layer multiplies its weight by."""
    return replace(
        statistics, layer_inputs=sample_inputs(graph, statistics.ranges, statistics.masks, feeds)
    )
