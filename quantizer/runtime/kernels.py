"""Sums a profiler's calls by kernel, and sorts the kernels into kinds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import onnx_ir as ir

from ..data.sample import Sample
from ..graph.basics import Feed
from .profiling import KernelCall, Runs, profile

SLOW_SECONDS = 0.1  # one profile of so long a run is as good as several
_ROUNDS = 3
# Their time is that of their subgraphs' kernels, which the profiler lists as well.
_PARENTS = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling")
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# Known by name, because the profiler leaves out the weights that a kernel has packed.
_INTEGER = re.compile(r"^Q[A-Z]|Integer|Quantize|NBits")
_SHAPE_ONLY = ("Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze")
_BYTES = {"int8", "uint8"}
_INT8_ACCURACY_LEVEL = 4  # below it, MatMulNBits only stores integers


@dataclass(frozen=True)
class Kernel:
    """Holds a kernel's calls in one run, and its share of the time.

    `kind` is "integer", "float", "conversion" or "other".
    """

    op_type: str
    kind: str
    calls: float
    share: float


def measure_kernels(model: ir.Model, options: Any, calls: Sample) -> tuple[Kernel, ...]:
    """Return the kernels that onnxruntime runs after its fusions, the costliest first."""
    return sum_runs(model, profile(model, options, in_rounds(calls.feeds)), calls.weights)


def in_rounds(feeds: Sequence[Feed]) -> Iterator[Feed]:
    """Yield the feeds a few times over, or only once if the caller is slow to run them."""
    start = perf_counter()
    yield from feeds
    if perf_counter() - start < SLOW_SECONDS * len(feeds):
        yield from [*feeds] * (_ROUNDS - 1)


def sum_runs(model: ir.Model, runs: Runs, weights: Sequence[float]) -> tuple[Kernel, ...]:
    """Rank the kernels of one or more rounds over some feeds, which count by their `weights`."""
    in_float = {
        node.name
        for node in model.graph.all_nodes()
        if node.op_type == "MatMulNBits"
        and node.attributes.get_int("accuracy_level") != _INT8_ACCURACY_LEVEL
    }
    found = []
    for i, weight in enumerate(weights):
        # Each call from its best round: the first plans memory, and any may be interrupted.
        for rounds in zip(*runs[i :: len(weights)], strict=False):
            call = min(rounds, key=lambda call: call.microseconds)
            if call.op_type not in _PARENTS:
                kind = "float" if call.name in in_float else _kind(call)
                found.append((call.op_type, kind, weight, max(call.microseconds, 1)))
    return rank_kernels(found)


def rank_kernels(calls: Iterable[tuple[str, str, float, float]]) -> tuple[Kernel, ...]:
    """Sum calls of (op type, kind, weight, time) by kernel, and return the costliest first."""
    counts, times = (defaultdict[tuple[str, str], float](float) for _ in range(2))
    for op_type, kind, weight, time in calls:
        counts[op_type, kind] += weight
        times[op_type, kind] += weight * time
    total, keys = sum(times.values()), sorted(times, key=lambda key: -times[key])
    return tuple(Kernel(*key, round(counts[key], 6), times[key] / total) for key in keys)


def _kind(call: KernelCall) -> str:
    if call.op_type in _SHAPE_ONLY:
        return "other"
    types = {name.lower() for name, _ in (*call.inputs, *call.outputs)}
    has_float = any("float" in name or name == "double" for name in types)
    casts_integers = call.op_type == "Cast" and has_float and types & {*_BYTES, "int32"}
    if call.op_type in _CONVERSIONS or casts_integers:
        return "conversion"
    if _INTEGER.search(call.op_type) or types & _BYTES:
        return "integer"
    return "float" if has_float else "other"


def share_of(kind: str, kernels: Sequence[Kernel]) -> float:
    return float(sum(kernel.share for kernel in kernels if kernel.kind == kind))
