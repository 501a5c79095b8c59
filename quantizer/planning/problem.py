"""The config, resolved against the ops of one model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ..calibration import Histogram, collect
from ..config import QuantizerConfig
from ..core.choices import Form, ScaleAlgo
from ..core.graphs import Array, Feed, name_of, weight_bytes
from ..data.sample import Sample
from ..forms import offer_forms, spec_of
from ..judge.judging import Evidence, Judge
from ..ops.layers.any_op import make_layer, worth_storing
from ..ops.op import Family, Op, drop_forms
from ..ops.op_reading import read_ops
from ..ops.op_spec import Role
from ..ops.op_table import op_table
from ..passes.channel_groups import find_channel_groups
from ..passes.imported_scales import imported_grids
from ..passes.source import Source
from ..propagation import QuantParams
from ..runtime.kernels import Kernel
from ..runtime.observer import Observer
from ..runtime.sessions import Opener, core_count
from ..runtime.targets import TARGETS, TargetSpec
from .fixed_scales import fix_scales
from .island import find_island
from .tied_tables import find_tied_tables
from .untrusted_ranges import find_untrusted
from .wishes import OpFinder, Wish, float_ops, resolve_wishes

_MARKED_VALUES = 1024
_NO_EVIDENCE = Evidence()


@dataclass(frozen=True)
class Problem:
    """`fixed` holds the scales that were given or imported, by tensor name.

    `untrusted` says, by op name, why a range that the op needs as `static` cannot be trusted.
    """

    source: Source
    config: QuantizerConfig
    ops: dict[str, Op]
    wishes: dict[str, Wish]
    fixed: Mapping[str, QuantParams]
    evidence: Evidence
    untrusted: dict[str, str]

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
    for op in ops.values() if config.batch_independent else ():
        dependent = [form for form in op.forms if spec_of(op, form).batch_dependent]
        drop_forms(op, dependent, "batch_independent forbids one scale for the whole batch")
    fixed = fix_scales(source, ops, config.scales)
    wishes = resolve_wishes(ops, finder, config, fixed)
    tensors = find_untrusted(source.model, evidence.one_sided_ifs)
    untrusted = {
        name: tensors[value]
        for name, op in ops.items()
        if op.role in (Role.LAYER, Role.RESCALING)  # the others only follow these
        for value in (*op.outputs, *op.data)
        if value in tensors and value.name not in fixed and Form.STATIC in op.forms
    }
    for name, reason in untrusted.items():
        if not wishes[name].pinned:
            op = ops[name]
            drop_forms(op, [form for form in op.forms if spec_of(op, form).calibrated], reason)
    return Problem(source, config, ops, wishes, fixed, evidence, untrusted)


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
