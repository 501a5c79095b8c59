"""Gives each tensor of an integer region its scale: one for each group that shares codes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import onnx_ir as ir

from ..calibration import Histogram, kl_range, max_range, mse_range, percentile_range
from ..core.choices import ScaleAlgo
from ..graph.basics import Array, constant_of, is_constant, name_of, sole_consumer
from ..ops.op import Op
from ..ops.op_spec import Role
from ..ops.op_table import OP_TABLE
from ..propagation import Join, Link, QuantParams, find_groups, propagate
from ..targets import TargetSpec
from .constraints import Constraints
from .float_graph import FloatGraph
from .gates import felt_range
from .integer_region import IntegerRegion

_WIDEST_MARGIN = 4  # which costs two of the eight bits


def choose_range(histogram: Histogram, algo: ScaleAlgo, percentile: float) -> tuple[float, float]:
    if algo is ScaleAlgo.PERCENTILE:
        return percentile_range(histogram, percentile)
    return {ScaleAlgo.KL: kl_range, ScaleAlgo.MSE: mse_range}.get(algo, max_range)(histogram)


class Ranges:
    """The histograms, and the ranges already searched in them."""

    def __init__(self, histograms: Mapping[str, Histogram], percentile: float) -> None:
        self.histograms = histograms
        self.preferred: ScaleAlgo | None = None
        self._percentile = percentile
        self._found: dict[tuple[str, ScaleAlgo], tuple[float, float]] = {}

    def of(self, tensor: str, algo: ScaleAlgo) -> tuple[float, float]:
        if (tensor, algo) not in self._found:
            self._found[tensor, algo] = choose_range(
                self.histograms[tensor], algo, self._percentile
            )
        return self._found[tensor, algo]

    def preferring(self, algo: ScaleAlgo) -> "Ranges":
        """The same ranges, with `algo` wherever the user set no rule."""
        other = copy(self)
        other.preferred = algo
        return other

    def extended(self, histograms: Mapping[str, Histogram]) -> "Ranges":
        """With histograms for further tensors."""
        other = Ranges({**histograms, **self.histograms}, self._percentile)
        other._found = dict(self._found)
        return other

    def channel_ends(self, tensor: str, axis: int, count: int) -> Array | None:
        """[(lowest, highest), channel] over all the data. A pass may have added silent channels."""
        found = self.histograms[tensor].channels if tensor in self.histograms else None
        if found is None or found.axis != axis or not 0 < found.ends.shape[1] <= count:
            return None
        return np.pad(found.ends, [(0, 0), (0, count - found.ends.shape[1])])

    def margin(self, tensor: str) -> float:
        return self.histograms[tensor].margin if tensor in self.histograms else 1.0

    def doubt(self, tensor: str, widens: bool = True) -> str:
        """Why a fixed range may not hold on later calls, or "". `widens` is for a default range."""
        if widens and self.margin(tensor) > _WIDEST_MARGIN:
            return f"the warm-up batches are too few or too uneven to fix the range of {tensor!r}"
        return self.histograms[tensor].doubt if tensor in self.histograms else ""

    def width(self, tensor: str) -> float:
        low, high = self.of(tensor, ScaleAlgo.MAX) if tensor in self.histograms else (0, 0)
        return high - low


class _Rank(IntEnum):
    USER = 0
    LAYER_RULE = 1
    DEFAULT = 2


@dataclass(frozen=True)
class _Claim:
    """One connection's say in the scale of its group."""

    op: Op
    tensor: ir.Value
    algo: ScaleAlgo
    rank: _Rank


def choose_scales(
    graph: FloatGraph, region: IntegerRegion, ranges: Ranges
) -> tuple[dict[str, QuantParams], dict[str, str]]:
    """The scales, and for each tensor whose scale was observed, the tensor it was observed on."""
    links = [
        Link(name_of(op.data[0]), name_of(output), op.factor)
        for op in region.ops.values()
        if op.role in (Role.IMMUTABLE, Role.CLAMP)
        for output in op.outputs
    ]
    groups = find_groups(links)
    tensors = {name_of(v): v for op in region.ops.values() for v in region.tensors(op)}
    weights = {name_of(value) for op in graph.layers for value in op.weights.values()}
    known = {
        name: params for name, params in graph.constraints.fixed.items() if name not in weights
    }
    settled = {groups.get(name, name) for name in known}
    claims = defaultdict(list)
    for op in region.ops.values():
        for claim in _claims(graph.constraints, op):
            name = name_of(claim.tensor)
            if name in tensors and groups.get(name, name) not in settled:
                claims[groups.get(name, name)].append(claim)
    joins, observed, spec = [], {}, graph.target.activations
    for group, rivals in claims.items():
        first, best = rivals[0], min(rivals, key=lambda claim: claim.rank)
        written = first.tensor in first.op.outputs
        # The writer's range serves every reader. Without one, the widest reader's has to.
        widest = max(rivals, key=lambda claim: ranges.width(name_of(claim.tensor)))
        head = name_of(past_clamps((first if written else widest).tensor, region))
        derivable = written and best.rank is not _Rank.USER and head == name_of(first.tensor)
        if derivable and first.op.op_type == "Concat":
            joins.append(Join(tuple(map(name_of, first.op.data)), head, spec))
        elif derivable and (ends := _output_range(first.op, graph.target)):
            known[head] = spec.for_range(*ends, origin="fixed")
        elif head in ranges.histograms:
            # With more than 8 bits, rounding costs too little to be worth any clipping.
            default = ScaleAlgo.MAX if spec.bits > 8 else ranges.preferred or best.algo
            algo = best.algo if best.rank is _Rank.USER else default
            margin = 1 if best.rank is _Rank.USER else ranges.margin(head)
            low, high = (margin * end for end in ranges.of(head, algo))
            if best.rank is not _Rank.USER and head not in groups:
                floor, ceiling = felt_range(tensors[head])
                low, high = max(low, floor), min(high, ceiling)
            known[head] = spec.for_range(low, high)
            observed[group] = head
    for name, value in tensors.items():
        constant = constant_of(value)
        if constant is not None and name not in known:
            known[name] = spec.for_range(constant.min(initial=0), constant.max(initial=0))
    sources = {n: observed[groups.get(n, n)] for n in tensors if groups.get(n, n) in observed}
    return propagate(known, links, joins), sources


def _output_range(op: Op, target: TargetSpec) -> tuple[float, float] | None:
    """Return the range of an op whose output is bounded whatever its input."""
    if op.spec in OP_TABLE and op.op_type in target.output_ranges:  # not for a user's own row
        return target.output_ranges[op.op_type]
    return op.spec.output_range if op.spec else None


def share_concat_grids(
    constraints: Constraints, region: IntegerRegion, scales: Mapping[str, QuantParams]
) -> dict[str, QuantParams]:
    """What only a Concat reads is written on the Concat's grid: rounded once, and then copied."""
    shared = dict(scales)
    for op in reversed(region.ops.values()):
        for value in op.data if op.op_type == "Concat" else ():
            maker = value.producer()
            writer = None if maker is None else region.ops.get(name_of(maker))
            if writer is None or sole_consumer(value) is not op.node:
                continue
            is_ours = not any(constraints[each.name].pinned for each in (op, writer))
            has_own_grid = writer.role in (Role.LAYER, Role.RESCALING) and writer.grid is None
            if is_ours and has_own_grid and scales[name_of(value)].origin != "fixed":
                grid = shared[name_of(op.outputs[0])]
                shared[name_of(value)] = replace(grid, origin="propagated")
    return shared


def _claims(constraints: Constraints, op: Op) -> Iterator[_Claim]:
    by_connection = [
        (connection, value)
        for connection in op.view.input_names
        for value in op.view.values(connection)
        if value in op.data and not is_constant(value)
    ]
    by_connection += [(op.view.output_names[0], value) for value in op.outputs]
    for connection, value in by_connection:
        algo = constraints.algo(op, connection)
        if connection in constraints[op.name].algos:
            rank = _Rank.USER
        elif op.role is Role.LAYER:
            rank = _Rank.LAYER_RULE
        elif op.role is Role.RESCALING:
            rank = _Rank.DEFAULT if algo is ScaleAlgo.MAX else _Rank.USER
        else:
            continue  # codes pass through, so it has no say unless the user gave it one
        if algo is not ScaleAlgo.NONE:
            yield _Claim(op, value, algo, rank)


def past_clamps(value: ir.Value, region: IntegerRegion) -> ir.Value:
    """Values that a later Relu or Clip cuts off anyway need no room on the grid."""
    result = value
    while (node := sole_consumer(value)) is not None:
        op = region.ops.get(name_of(node))
        if op is None or op.role not in (Role.IMMUTABLE, Role.CLAMP) or len(op.outputs) > 1:
            break
        value = op.outputs[0]
        result = value if op.role is Role.CLAMP else result
    return result
