"""The config, resolved against the ops of one model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ..calibration import Histogram, collect
from ..config import QuantizerConfig
from ..core.choices import Form, ScaleAlgo
from ..core.graphs import Array, Feed, name_of, weight_bytes
from ..data.altered import alterations, blank_inputs
from ..data.feeds.specs import specs_of
from ..data.sample import Sample
from ..forms import offer_forms, spec_of
from ..judge.judging import Evidence, Judge
from ..ops.layers.any_op import make_layer, worth_storing
from ..ops.op import Family, Op, drop_forms
from ..ops.op_reading import read_ops
from ..ops.op_spec import Role
from ..ops.op_table import op_table
from ..ops.samples import reads_one_sample, takes_one_sample
from ..passes.channel_groups import find_channel_groups
from ..passes.imported_scales import imported_grids
from ..passes.source import Source
from ..propagation import QuantParams
from ..runtime.kernels import Kernel
from ..runtime.observer import Observer
from ..runtime.sessions import Opener, core_count
from ..runtime.targets import TARGETS, TargetSpec
from ..statistics.range_probes import probe_ranges
from .bounds import bounded_tensors, sizing_inputs, spread_doubts
from .fixed_scales import fix_scales
from .island import find_island
from .tied_tables import find_tied_tables
from .wishes import OpFinder, Wish, float_ops, resolve_wishes

_MARKED_VALUES = 1024
_NO_EVIDENCE = Evidence()


@dataclass(frozen=True)
class Problem:
    """`fixed` holds the scales that were given or imported, by tensor name."""

    source: Source
    config: QuantizerConfig
    ops: dict[str, Op]
    wishes: dict[str, Wish]
    fixed: Mapping[str, QuantParams]
    evidence: Evidence

    @property
    def model(self) -> ir.Model:
        return self.source.model

    @property
    def layers(self) -> list[Op]:
        return [op for op in self.ops.values() if op.role is Role.LAYER]

    @property
    def choosers(self) -> list[Op]:
        """The ops whose forms are chosen. Those of the others follow."""
        return [op for op in self.ops.values() if op.weights or op.multiplies_activations]

    @cached_property
    def tied_tables(self) -> dict[str, str]:
        """The product whose grid each Gather takes, unless the user chose one for its table."""
        return {
            table: product
            for table, product in find_tied_tables(self.ops).items()
            if not self.wishes[table].algos and self.wishes[table].form is not Form.FLOAT
            if not self.has_fixed_weight(self.ops[table])
        }

    @cached_property
    def weight_marks(self) -> dict[str, float]:
        """A number for each layer that changes with its weights, but hardly with their rounding.

        A digest would not do: another CPU may fold constants to other last bits.
        """
        return {op.name: sum(_mark(op.weight(c)) for c in op.weights) for op in self.layers}

    @property
    def target(self) -> TargetSpec:
        return TARGETS[self.config.target]

    def kernels(self, model: ir.Model, calls: Sample) -> tuple[Kernel, ...]:
        config = self.config
        return self.target.runtime.kernels(model, config.threads, config.custom_op_libraries, calls)

    @property
    def opener(self) -> Opener:
        return opener_for(self.config)

    def judge(self, sample: Sample) -> Judge:
        """Of any version of this model, on the target's runtime."""
        layers, outputs = {op.name for op in self.choosers}, self.config.outputs
        return Judge(self.model, self.opener, layers, outputs, self.evidence, sample)

    def observer(self, tensors: Sequence[str], masked: bool = True) -> Observer:
        budget, libraries = self.config.memory_budget_mb, self.config.custom_op_libraries
        return Observer(
            self.model, tensors, budget, libraries, self.evidence.masks if masked else ()
        )

    @cached_property
    def channel_axes(self) -> dict[str, int]:
        """Of the tensors that equalization or smoothing may rescale."""
        groups = find_channel_groups(self.ops).values()
        products = (op for op in self.layers if op.family is Family.PRODUCT)
        axes = {name_of(value): 1 for group in groups for value in group.tensors}
        return axes | {name_of(op.data[0]): -1 for op in products}

    def collect(self, feeds: Iterable[Feed], tensors: Sequence[str]) -> dict[str, Histogram]:
        return collect(feeds, self.observer(tensors), core_count(), self.channel_axes)

    def with_doubts(
        self, histograms: Mapping[str, Histogram], tensors: Sequence[str], feeds: Sequence[Feed]
    ) -> dict[str, Histogram]:
        """Marks those of the `tensors` whose range may not hold on calls unlike the `feeds`."""
        own = {name: histograms[name] for name in tensors if name in histograms}
        graph, specs = self.model.graph, specs_of(self.model.graph.inputs)
        altered = alterations(feeds, specs, sizing_inputs(self.model))
        own = probe_ranges(own, self.observer(list(own)), altered)
        unseen = {
            n: f"{n!r}, which was zero throughout the warm-up" for n in blank_inputs(feeds, specs)
        }
        for node in (node for node in graph if node.name in self.evidence.one_sided_ifs):
            branch = f"a branch of {node.name!r} that no warm-up batch takes"
            unseen |= {name_of(v): branch for v in node.outputs if v.dtype != ir.DataType.INT64}
        for name, cause in spread_doubts(graph, unseen).items():
            if name in own:
                own[name] = replace(own[name], doubt=f"its range depends on {cause}")
        return {**histograms, **own}

    @cached_property
    def _takes_one_sample(self) -> bool:
        return takes_one_sample(self.model.graph, self.ops.values())

    def mixes_samples(self, op: Op, form: Form) -> bool:
        """Whether, in this form, a sample's result depends on the others in its batch."""
        spec = spec_of(op, form)
        if not spec.batch_dependent or reads_one_sample(op):
            return False
        if spec.keeps_samples_apart(op):
            return not self.config.batch_independent
        return not self._takes_one_sample

    def paired_channels(self, op: Op) -> int:
        """After how many weights a kernel of the target starts its pairs afresh, or 0."""
        restarts = self.target.pairs_by_position and op.family is Family.CONV
        return int(op.weight().shape[1]) if restarts else 0

    def has_fixed_weight(self, op: Op) -> bool:
        return any(value.name in self.fixed for value in op.weights.values())

    def has_weight_rule(self, op: Op) -> bool:
        return not self.wishes[op.name].algos.keys().isdisjoint(op.weights)

    def is_tied(self, op: Op) -> bool:
        """Whether another op reads the same weight. It is stored once if all round it alike.

        A lookup does not count, since it follows its product.
        """
        readers = (use.node for value in op.weights.values() for use in value.uses())
        others = [node for node in readers if node is not op.node]
        return any(self.tied_tables.get(node.name or "") != op.name for node in others)

    def algo(self, op: Op, connection: str) -> ScaleAlgo:
        if connection in self.wishes[op.name].algos:
            return self.wishes[op.name].algos[connection]
        if connection in op.weights:
            return ScaleAlgo.MAX_CH
        if op.spec is None or connection in op.spec.weights:  # an activation in a weight's place
            return self.config.default_scale_algo
        return self.config.scale_algo(op.op_type, connection)


def _mark(weight: Array) -> float:
    values = weight.flat[:: weight.size // _MARKED_VALUES | 1].astype(float)
    return float((np.abs(values) + values / 2) @ np.linspace(1, 2, len(values)))


def opener_for(config: QuantizerConfig) -> Opener:
    return TARGETS[config.target].opener(config.custom_op_libraries)


def pose_problem(
    source: Source, config: QuantizerConfig, evidence: Evidence = _NO_EVIDENCE
) -> Problem:
    finder = OpFinder(source)
    table = op_table(config.custom_ops)
    ops = read_ops(source.model, table, float_ops(finder, config))
    target = TARGETS[config.target]
    offer_forms(ops.values(), source.model, target)
    offer_forms(_make_other_layers(source, ops, finder, config), source.model, target)
    fixed = fix_scales(source, ops, config.scales)
    problem = Problem(
        source, config, ops, resolve_wishes(ops, finder, config, fixed), fixed, evidence
    )
    _drop_risky_forms(problem)
    return problem


def _drop_risky_forms(problem: Problem) -> None:
    """Those that later calls could ruin, unless the user or the target asks for them."""
    # A Conv has no integer form without a range, so a product behind it takes no further risk.
    convs = (op for op in problem.layers if op.family is Family.CONV and Form.STATIC in op.forms)
    ranged = {*problem.fixed, *(name_of(op.outputs[0]) for op in convs)}
    bounded = bounded_tensors(problem.model.graph, ranged)
    for op in problem.choosers:
        wish = problem.wishes[op.name]
        if wish.form is not None:
            continue
        if problem.config.batch_independent:
            mixing = [form for form in op.forms if problem.mixes_samples(op, form)]
            drop_forms(op, mixing, "one scale for the whole batch would tie its samples together")
        is_asked = wish.pinned or wish.algos.keys() - op.weights.keys()
        if Form.DYNAMIC_ROW in op.forms and op.data[0] not in bounded and not is_asked:
            why = "nothing bounds its input, so its scales are found at run time"
            drop_forms(op, [Form.STATIC], why)


def _make_other_layers(
    source: Source, ops: dict[str, Op], finder: OpFinder, config: QuantizerConfig
) -> list[Op]:
    """Those that run on integers, between Convs or because the user says so, stay as they are."""
    parts = {node for op in ops.values() for node in op.absorbed}
    found = worth_storing(
        (op for op in ops.values() if op.node not in parts), weight_bytes(source.model)
    )
    if not found:
        return []
    static = {name for name, op in ops.items() if Form.STATIC in op.forms}
    convs = {name for name in static if ops[name].family is Family.CONV}
    kept = set(find_island(ops, convs, {n for n in static if not ops[n].weights}).ops)
    for op_id, entry in config.overrides.items():
        kept.update(finder.find(op_id, "overrides") if entry != {"form": Form.STORAGE} else ())
    given = {*config.scales, *imported_grids(source.model)}
    found = [
        op
        for op in found
        if op.name not in kept and not (op.role and op.op_type in config.rules)
        if not any(v and v.name in given for v in (*op.node.inputs, *op.node.outputs))
    ]
    for op in found:
        make_layer(op)
    return found
