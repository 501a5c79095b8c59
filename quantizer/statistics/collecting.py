"""Collects histograms from the float model, into the `Statistics` that later stages read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..calibration import Histogram
from ..data.altered import alterations, blank_inputs
from ..data.feeds.specs import specs_of
from ..data.padding import Mask
from ..graph.basics import Feed, name_of
from ..planning import FloatGraph, Ranges
from ..planning.bounds import sizing_inputs, spread_doubts
from ..runtime.observer import Collected, collect_from
from ..runtime.sessions import core_count
from ..targets.rates import X86_VNNI, Rates
from .layer_inputs import LayerInput, Slot, sample_inputs
from .observing import observer_of
from .range_probes import probe_ranges
from .work import Work


@dataclass(frozen=True)
class Statistics:
    """Holds what running the float model on the warm-up data has shown."""

    ranges: Ranges
    rates: Rates = X86_VNNI  # the target's, or with `timing` this machine's
    masks: tuple[Mask, ...] = ()  # the inputs that mark padding
    links: Mapping[str, str] = field(default_factory=dict)  # from a state's input to its output
    one_sided_ifs: tuple[str, ...] = ()  # the Ifs at which every batch went the same way
    # Only tuning and a failed check need these, so they are empty until then.
    work: Mapping[str, Work] = field(default_factory=dict)
    layer_inputs: Mapping[Slot, LayerInput] = field(default_factory=dict)


def collect_histograms(
    graph: FloatGraph, feeds: Iterable[Feed], tensors: Sequence[str], masks: Sequence[Mask]
) -> dict[str, Histogram]:
    """Run the feeds once, and returns a histogram for each of the `tensors`."""
    return collect_and_count(graph, feeds, tensors, masks)[0]


def collect_and_count(
    graph: FloatGraph, feeds: Iterable[Feed], tensors: Sequence[str], masks: Sequence[Mask]
) -> Collected:
    """Return those histograms, and from how many feeds they are."""
    return collect_from(feeds, observer_of(graph, tensors, masks), core_count(), graph.channel_axes)


def with_doubts(
    graph: FloatGraph, statistics: Statistics, tensors: Sequence[str], feeds: Sequence[Feed]
) -> Statistics:
    """Mark those of the `tensors` whose range may not hold on calls unlike the `feeds`."""
    model, histograms = graph.model, statistics.ranges.histograms
    own = {name: histograms[name] for name in tensors if name in histograms}
    specs = specs_of(model.graph.inputs)
    altered = alterations(feeds, specs, sizing_inputs(model))
    own = probe_ranges(own, observer_of(graph, list(own), statistics.masks), altered)
    blank = blank_inputs(feeds, specs)
    unseen = {name: f"{name!r}, which was zero throughout the warm-up" for name in blank}
    for node in (node for node in model.graph if node.name in statistics.one_sided_ifs):
        branch = f"a branch of {node.name!r} that no warm-up batch takes"
        unseen |= {name_of(v): branch for v in node.outputs if v.dtype != ir.DataType.INT64}
    for name, cause in spread_doubts(model.graph, unseen).items():
        if name in own:
            own[name] = replace(own[name], doubt=f"its range depends on {cause}")
    return replace(statistics, ranges=Ranges({**histograms, **own}, graph.config.percentile))


def with_layer_inputs(
    graph: FloatGraph, statistics: Statistics, feeds: Sequence[Feed], run_time: float
) -> Statistics:
    """Add samples of what each layer multiplies its weight by, from the feeds that time affords."""
    found = sample_inputs(graph, statistics.ranges, statistics.masks, feeds, run_time)
    return replace(statistics, layer_inputs=found)
