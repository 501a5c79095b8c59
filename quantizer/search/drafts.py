"""A rough INT8 model, made quickly. It is about as fast as the tuned one, to time passes on."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from ..calibration import Histogram
from ..core.choices import Form, ScaleAlgo
from ..data.sample import Sample
from ..forms import emit, layer_codes
from ..graph.basics import Feed, all_values, is_op, name_of
from ..graph.op_ids import positions
from ..ops.op import Family, Op
from ..plan import OpPlan, codes_key
from ..planning import (
    FloatGraph,
    Ranges,
    first_form,
    plan_layer,
    plan_model,
    tensors_to_observe,
)
from ..statistics.collecting import Statistics, collect_histograms, with_doubts
from ..statistics.work import Work, measure_work
from .op_times import can_measure, measure, signature

# Their results have the values of their first input, or some of them, and zeros.
_MOVES = ("Gather", "Pad", "Reshape", "Slice", "SpaceToDepth", "Squeeze", "Transpose", "Unsqueeze")


class Drafter:
    """For versions of one model, which share most of their weights."""

    def __init__(self, graph: FloatGraph, statistics: Statistics, calls: Sample) -> None:
        self._graph, self._statistics, self._calls = graph, statistics, calls
        self._layers: dict[Hashable, tuple[OpPlan, Op]] = {}
        self._pair_forms: dict[Hashable, Form] = {}
        self._drafts: dict[ir.Model, ir.Model] = {}

    @cached_property
    def work(self) -> dict[str, Work]:
        return measure_work(self._graph, self._calls, self._calls)

    def share_of(self, nodes: Iterable[ir.Node]) -> float:
        """Of the first model's time, in the user's ops that these stand for."""
        ids, ops = {at for node in nodes for at in positions(node)}, self._graph.ops
        times = {name: work.microseconds for name, work in self.work.items() if name in ops}
        own = (time for name, time in times.items() if ids.intersection(positions(ops[name].node)))
        return sum(own) / (sum(times.values()) or 1)

    def draft(self, graph: FloatGraph) -> ir.Model:
        """The last two are kept."""
        made = self._drafts.pop(graph.model, None)
        if made is None:
            layers = {op.name: self._layer(graph, op) for op in graph.choosers}
            ranges = with_new_tensors(graph, self._statistics, self._calls.feeds, layers).ranges
            made = emit(graph.model, plan_model(graph, ranges.preferring(ScaleAlgo.MAX), layers))
        self._drafts = dict([*list(self._drafts.items())[-1:], (graph.model, made)])
        return made

    def _layer(self, graph: FloatGraph, op: Op) -> OpPlan:
        form, constraint = first_form(graph.constraints, op)[0], graph.constraints[op.name]
        if Form.DYNAMIC in op.forms and not (constraint.form or constraint.pinned):
            form = Form.DYNAMIC if op.family is Family.PRODUCT else form
            form = self._pair_form(graph, op) if op.multiplies_activations else form
        key = op.name, form, tuple(id(value.const_value) for value in op.weights.values())
        if key not in self._layers:
            layer = plan_layer(graph, op, form, "")
            codes = {codes_key(c): layer_codes(op, layer, c) for c in layer.weights}
            self._layers[key] = replace(layer, arrays=codes), op  # which keeps those IDs taken
        return self._layers[key][0]

    def _pair_form(self, graph: FloatGraph, op: Op) -> Form:
        """Where integer attention is the faster, a pass that hides the products must beat that."""
        if not can_measure(op, self.work):
            return Form.FLOAT
        key = signature([op], self.work)
        if key not in self._pair_forms:
            variants = [[plan_layer(graph, op, form, "")] for form in op.forms]
            times = measure(graph, [op], variants, self.work[op.name])
            self._pair_forms[key] = op.forms[times.index(min(times))]
        return self._pair_forms[key]


def with_new_tensors(
    graph: FloatGraph,
    statistics: Statistics,
    feeds: Iterable[Feed],
    layers: dict[str, OpPlan] | None = None,
    probed: Sequence[Feed] = (),
) -> Statistics:
    """With a histogram for each tensor that lacks one: its source's, or else one from `feeds`.

    The new ranges are tried on altered versions of the `probed` feeds.
    """
    needed = tensors_to_observe(graph, layers)
    values = {name_of(value): value for value in all_values(graph.model)}
    found = {name: _inherited(values[name], statistics.ranges) for name in needed}
    added = {name: histogram for name, histogram in found.items() if histogram is not None}
    if unknown := [name for name in needed if name not in added]:
        added |= collect_histograms(graph, feeds, unknown, statistics.masks)
    statistics = replace(statistics, ranges=statistics.ranges.extended(added))
    return with_doubts(graph, statistics, unknown, probed) if unknown else statistics


def _inherited(value: ir.Value | None, ranges: Ranges) -> Histogram | None:
    """A move may mix up the channels."""
    for reader in value.consumers() if value is not None else ():
        if is_op(reader, "Squeeze") and reader.outputs[0].name in ranges.histograms:
            value = reader.outputs[0]  # which took its name
    while value is not None and value.name not in ranges.histograms:
        maker = value.producer()
        is_move = maker is not None and is_op(maker, *_MOVES)
        is_filled = maker is not None and maker.op_type == "Pad" and len(maker.inputs) > 2
        value = maker.inputs[0] if maker is not None and is_move and not is_filled else None
    return None if value is None else replace(ranges.histograms[name_of(value)], channels=None)
