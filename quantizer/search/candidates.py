"""Lists the forms that each layer may take, with what each would cost in time and in size."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..algorithms.local_error import (
    Product,
    centred,
    clipping_error,
    conv_error,
    long_block_error,
    product_error,
    sample_product,
    smoothed_inputs,
)
from ..algorithms.smoothquant import choose_smoothing
from ..core.choices import Form
from ..evaluation.sqnr import to_decibels
from ..forms import can_saturate, folds_into_norm, layer_weight, spec_of, weight_spec
from ..graph.basics import Array, name_of
from ..ops.op import Family, Op
from ..plan import LONG_BLOCK, OFFSET, SMOOTHING, OpPlan, Plan
from ..planning import FloatGraph, plan_layer
from ..propagation import recurrent_params, weight_params
from ..runtime.sessions import core_count
from ..statistics.layer_inputs import LayerInput, Slot
from ..statistics.work import Work
from ..targets.rates import Rates
from .costs import layer_time

_NODE_BYTES = 250  # what the extra nodes and names of a quantized weight take in the file
_LONG_BLOCK_ERROR = 1.2  # long blocks are a fifth faster, which is worth this factor in the error


@dataclass(eq=False)
class Option:
    """One form for the layers of a unit. `noise` is what it adds at the model's outputs."""

    layers: list[OpPlan]
    time: float
    size: float
    local_error: float | None = None
    noise: float = 0.0
    unsmoothed: Callable[[], list[OpPlan]] | None = None  # the same form without SmoothQuant

    @property
    def form(self) -> Form:
        return self.layers[0].form


@dataclass(eq=False)
class Unit:
    """Layers that take their form together. `settled` says why, if there is nothing to choose."""

    ops: list[Op]
    options: list[Option]
    settled: str = ""
    limit: str = ""  # why it has no faster option

    def __str__(self) -> str:
        options = (
            f"{o.form} {o.time / 1e3:.0f} us {to_decibels(o.noise):.0f} dB" for o in self.options
        )
        return f"{self.ops[0].name}: {', '.join(options)}"

    @property
    def smooths_for_free(self) -> bool:
        return folds_into_norm(self.ops)


def drop_slow_forms(unit: Unit) -> None:
    """Drop integer forms that are no faster than a more exact one, so that none is measured.

    A slow Conv may still pay, by keeping a region whole.
    """
    has_choice = not unit.settled and any(option.form.is_integer for option in unit.options)
    if has_choice and unit.ops[0].family is not Family.CONV:
        unit.options = [
            option
            for place, option in enumerate(unit.options, 1)
            if not option.form.is_integer
            or all(option.time < later.time for later in unit.options[place:])
        ]
        if not any(option.form.is_integer for option in unit.options):
            unit.limit = "it is too small for integer arithmetic to be faster"


def _for_form(product: Product, form: Form) -> Product:
    """Return the product as this form sees it: only `blockwise` takes an offset from its input."""
    return centred(product, spec_of(product.op, form)) if form is Form.BLOCKWISE else product


def _with_long_blocks(op: Op, layer: OpPlan) -> OpPlan:
    """Return a blockwise layer with long blocks, unless those would need padding."""
    fits = layer.form is Form.BLOCKWISE and not op.weight().shape[1 - op.axis] % LONG_BLOCK
    return replace(layer, block=LONG_BLOCK) if fits else layer


class CandidateLister:
    """`by_rules` is the plan that the rules alone give, whose objections still hold."""

    def __init__(
        self,
        graph: FloatGraph,
        by_rules: Plan,
        work: Mapping[str, Work],
        seen: Mapping[Slot, LayerInput],
        rates: Rates,
    ) -> None:
        self._graph, self._work, self._seen, self._rates = graph, work, seen, rates
        self._scales = by_rules.scales
        self._ruled = {op.name: op for op in by_rules.ops}

    def units(self) -> list[Unit]:
        units, siblings = [], defaultdict(list)
        for op in self._graph.choosers:
            constraint, ruled = self._graph.constraints[op.name], self._ruled[op.name]
            if (
                op.multiplies_activations
                and not (constraint.form or constraint.algos)
                and op.name in self._work
            ):
                options = [self._plain(op, form) for form in op.forms]
                units.append(Unit([op], options, limit=op.limit))
            elif (
                constraint.form
                or ruled.form is Form.FLOAT
                or (constraint.pinned and ruled.form is Form.STATIC)
            ):
                reason = (
                    "your rule or scale asks for it"
                    if ruled.form.is_integer and not constraint.form
                    else ruled.reason
                )
                units.append(Unit([op], [self._option([op], [ruled])], reason))
            elif op.name not in self._work and op.node.graph is not self._graph.model.graph:
                unverified = "unverified: no warm-up batch reaches it"
                units.append(Unit([op], [self._plain(op, Form.STORAGE)], unverified))
            elif self._may_smooth(op) and not (constraint.algos and ruled.form is Form.STATIC):
                siblings[op.data[0]].append(op)  # they share one quantized input
            else:
                options = [self._plain(op, form) for form in self._forms(op)]
                units.append(Unit([op], options, limit=self._limit(op)))
        with ThreadPoolExecutor(core_count()) as pool:
            found = zip(siblings.values(), pool.map(self._products, siblings.values()), strict=True)
            units += [Unit(ops, options, limit=self._limit(ops[0])) for ops, options in found]
        order = {name: i for i, name in enumerate(self._graph.ops)}
        return sorted(units, key=lambda unit: order[unit.ops[0].name])

    def variant(self, op: Op, form: Form) -> OpPlan:
        """One layer in any of its forms, as if no rule on its activations pinned it."""
        if self._may_smooth(op) and form is not Form.FLOAT:
            product = _for_form(sample_product([op], self._seen[op.name, "B"]), form)
            smoothing = choose_smoothing(product, spec_of(op, form))
            return self._product_layers([op], product, form, smoothing)[0]
        return self._plain(op, form).layers[0]

    def _limit(self, op: Op) -> str:
        ruled = self._ruled[op.name]
        return (
            ruled.reason if Form.STATIC in op.forms and ruled.form is not Form.STATIC else op.limit
        )

    def _may_smooth(self, op: Op) -> bool:
        return op.family is Family.PRODUCT and (op.name, "B") in self._seen and self._is_free(op)

    def _is_free(self, op: Op) -> bool:
        """Whether the weight's scales are ours to change."""
        graph = self._graph
        return not (
            graph.constraints.has_fixed_weight(op)
            or graph.is_tied(op)
            or graph.constraints.has_weight_rule(op)
        )

    def _forms(self, op: Op) -> list[Form]:
        forms = list(op.forms)
        if self._ruled[op.name].form is not Form.STATIC:
            forms = [form for form in forms if form is not Form.STATIC]
        if self._graph.constraints.has_weight_rule(op) or self._graph.constraints.has_fixed_weight(
            op
        ):
            forms.remove(Form.FLOAT)  # the user asked for these weight scales
        return [form for form in forms if form in self._product_forms([op])]

    def _product_forms(self, ops: list[Op]) -> list[Form]:
        """Those that all have. None may make a second copy of a lookup's table."""
        tied = any(op.name in self._graph.tied_tables.values() for op in ops)
        seen = self._seen.get((ops[0].name, "B"))
        specs = (spec_of(ops[0], f) for f in ops[0].forms if all(f in op.forms for op in ops))
        usable = (spec for spec in specs if not (spec.calibrated and seen and seen.doubt))
        return [spec.form for spec in usable if not tied or spec.shares_table(ops[0])]

    def _plain(self, op: Op, form: Form) -> Option:
        ruled = self._ruled[op.name]
        layer = ruled if ruled.form is form else plan_layer(self._graph, op, form, "")
        layer = layer if layer is ruled else _with_long_blocks(op, layer)
        smooths = op.family is Family.RECURRENT and form.is_integer and self._is_free(op)
        option = self._option([op], [self._smooth_recurrent(op, layer) if smooths else layer])
        option.unsmoothed = lambda: [layer]
        if op.family is Family.CONV and (op.name, "W") in self._seen and form is not Form.FLOAT:
            tensors = (*op.data, *op.outputs) if form is Form.STATIC else ()
            tensors = tensors if self._ruled[op.name].writes_codes else tensors[:1]
            params = [self._scales[name_of(value)] for value in tensors]
            option.local_error = conv_error(
                op, self._seen[op.name, "W"], layer.weights["W"], params
            )
        return option

    def _smooth_recurrent(self, op: Op, layer: OpPlan) -> OpPlan:
        seen = self._seen.get((op.name, "W"))
        smoothing = (
            None
            if seen is None
            else choose_smoothing(sample_product([op], seen), spec_of(op, layer.form))
        )
        if smoothing is None:
            return layer
        layer = replace(layer, arrays={SMOOTHING: smoothing})
        params = recurrent_params(layer_weight(op, layer), pair_safe=op.pair_safe)
        return replace(layer, weights={**layer.weights, "W": params})

    def _products(self, ops: list[Op]) -> list[Option]:
        sampled, options = sample_product(ops, self._seen[ops[0].name, "B"]), []
        for form in self._product_forms(ops):
            product, spec = _for_form(sampled, form), spec_of(ops[0], form)
            smoothing = None if form is Form.FLOAT else choose_smoothing(product, spec)
            option = self._option(ops, self._product_layers(ops, product, form, smoothing))
            clipped = clipping_error(product, spec, np.ones(1) if smoothing is None else smoothing)
            option.local_error = product_error(product, spec, smoothing) + clipped
            if smoothing is not None:
                option.unsmoothed = partial(self._unsmoothed, ops, form)
            options.append(option)
        return options

    def _unsmoothed(self, ops: list[Op], form: Form) -> list[OpPlan]:
        """It samples anew, since the samples of all layers would take much memory."""
        product = _for_form(sample_product(ops, self._seen[ops[0].name, "B"]), form)
        return self._product_layers(ops, product, form, None)

    def _product_layers(
        self, ops: list[Op], product: Product, form: Form, smoothing: Array | None
    ) -> list[OpPlan]:
        spec = spec_of(ops[0], form)
        own, layers = spec.input_params(smoothed_inputs(product, smoothing)), []
        arrays = {} if smoothing is None else {SMOOTHING: smoothing}
        arrays |= {} if product.offset is None else {OFFSET: product.offset}
        is_long = (
            form is Form.BLOCKWISE
            and long_block_error(product, spec, smoothing) < _LONG_BLOCK_ERROR
        )
        for op in ops:
            layer = replace(self._ruled[op.name], form=form, writes_codes=False, weights={})
            layer = replace(layer, input=own, arrays=arrays)
            if form is not Form.FLOAT:
                weight = layer_weight(op, layer)
                params = weight_params(
                    weight, op.axis, weight_spec(op, form), pair_safe=can_saturate(op, form)
                )
                layer = replace(layer, weights=dict.fromkeys(op.weights, params))
            layers.append(_with_long_blocks(op, layer) if is_long else layer)
        return layers

    def _option(self, ops: Sequence[Op], layers: list[OpPlan]) -> Option:
        time = size = 0.0
        for op, layer in zip(ops, layers, strict=True):
            work, smoothed = self._work.get(op.name, Work()), SMOOTHING in layer.arrays
            time += layer_time(self._graph, op, layer.form, work, self._rates, smoothed)
            for connection, value in op.weights.items():
                count, params = op.weight(connection).size, layer.weights.get(connection)
                stored = (
                    4 * count if params is None else count + 4 * np.size(params.scale) + _NODE_BYTES
                )
                size += stored / len(value.uses())
        return Option(layers, time, size)
