"""What each op does in an average call, from the shapes that the profiler saw."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from ..data.sample import Sample
from ..planning import FloatGraph
from ..runtime.draws import with_fixed_draws
from ..runtime.profiling import profile
from ..runtime.sessions import session_options

Shapes = tuple[tuple[int, ...], ...]  # of an op's first two inputs


@dataclass
class Work:
    """`shapes` says how often the op runs on each."""

    calls: float = 0
    inputs: float = 0  # values in its first input
    outputs: float = 0
    steps: float = 0  # along its first input's first axis
    shapes: dict[Shapes, float] = field(default_factory=lambda: defaultdict(float))


def measure_work(graph: FloatGraph, sample: Sample, timed: Sample) -> dict[str, Work]:
    """By op name. An op in a branch that no feed reaches is missing."""
    branches = any(op.node.graph is not graph.model.graph for op in graph.layers)
    # Any feed may be the one that reaches a branch, but only `timed` is sure to be uncut.
    sample = sample if branches and _is_uncut(sample, timed) else timed
    if len(list(graph.model.graphs())) == 1:  # in a subgraph, the work depends on the values too
        sample = sample.distinct()
    libraries = graph.config.custom_op_libraries
    options = session_options(optimize=False, libraries=libraries, brief=True)
    work: dict[str, Work] = defaultdict(Work)
    # Random numbers can set sizes, as a voice's durations do, and two graphs must compare.
    runs = profile(with_fixed_draws(graph.model), options, sample.feeds)
    for calls, share in zip(runs, sample.weights, strict=True):
        for call in calls:
            first = call.inputs[0][1] if call.inputs else []
            entry = work[call.name]
            entry.calls += share
            entry.inputs += math.prod(first) * share
            entry.outputs += sum(math.prod(shape) for _, shape in call.outputs) * share
            entry.steps += math.prod(first[:1]) * share
            entry.shapes[tuple(tuple(shape) for _, shape in call.inputs[:2])] += share
    return dict(work)


def _is_uncut(sample: Sample, timed: Sample) -> bool:
    return set(map(id, timed.feeds)) <= set(map(id, sample.feeds))
