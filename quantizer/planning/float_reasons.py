"""Finds the ops of an integer region that cannot work on quantized tensors after all."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..calibration import lost_share, max_range
from ..core.choices import Form, ScaleAlgo
from ..graph.basics import is_constant, name_of
from ..ops.op import Family, Op
from ..ops.op_spec import Role
from ..propagation import QuantParams, QuantSpec
from .activation_scales import Ranges
from .constraints import Constraints
from .float_graph import FloatGraph
from .integer_region import IntegerRegion

_MOST_LOST = 0.8  # of a tensor's non-zero values, rounded to zero
_FEWEST_BITS = 4  # that a narrow range keeps when it shares a scale with a wide one


@dataclass(frozen=True)
class FloatReason:
    """`fallback` is the fastest form that a layer may take instead."""

    reason: str
    fallback: Form


def find_float_reasons(
    graph: FloatGraph,
    region: IntegerRegion,
    ranges: Ranges,
    scales: Mapping[str, QuantParams],
    sources: Mapping[str, str],
) -> dict[str, FloatReason]:
    # NaN in the warm-up data spreads everywhere, and says nothing about the model.
    inputs = [ranges.histograms.get(name_of(value)) for value in graph.model.graph.inputs]
    clean_data = not any(histogram.non_finite for histogram in inputs if histogram is not None)
    causes = {}
    for op in region.ops.values():
        # A MatMul's output is its readers' concern, since it can write floats too.
        checked = op.data if op.family is Family.PRODUCT else region.tensors(op)
        names = [name_of(value) for value in checked]
        cause = _unscaled(graph.constraints, op, names, scales)
        constraint, observed = (
            graph.constraints[op.name],
            [sources[n] for n in names if n in sources],
        )
        if cause is None and not constraint.pinned:
            cause = _unfit(observed, ranges, op.activation_spec, clean_data) or _mismatched(
                op, scales
            )
        # Other ops only hand codes on, and follow these.
        if cause is None and op.role in (Role.LAYER, Role.RESCALING) and not constraint.is_fixed:
            doubts = filter(None, (ranges.doubt(name, not constraint.pinned) for name in observed))
            cause = next((FloatReason(doubt, Form.DYNAMIC) for doubt in doubts), None)
        if cause is not None:
            causes[op.name] = cause
    return causes


def _unscaled(
    constraints: Constraints, op: Op, tensors: list[str], scales: Mapping[str, QuantParams]
) -> FloatReason | None:
    for name in tensors:
        if name in scales:
            continue
        if op.role is not Role.LAYER or ScaleAlgo.NONE in constraints[op.name].algos.values():
            return FloatReason(f"no rule gives {name!r} a scale, and none reaches it", Form.FLOAT)
        return FloatReason(f"{name!r} was not calibrated", Form.DYNAMIC)
    return None


def _unfit(
    tensors: list[str], ranges: Ranges, spec: QuantSpec, clean_data: bool
) -> FloatReason | None:
    for name in tensors:
        histogram = ranges.histograms[name]
        if histogram.non_finite and (clean_data or not histogram.count):
            return FloatReason(f"{name!r} holds infinities or NaN", Form.STORAGE)
        if not histogram.count:
            return FloatReason(f"{name!r} was empty in every warm-up batch", Form.DYNAMIC)
        scale = float(spec.for_range(*max_range(histogram)).scale)
        if (lost := lost_share(histogram, scale)) > _MOST_LOST:
            reason = f"one {spec.bits}-bit grid would round {lost:.0%} of {name!r} to zero"
            return FloatReason(reason, Form.DYNAMIC_ROW)
    return None


def _mismatched(op: Op, scales: Mapping[str, QuantParams]) -> FloatReason | None:
    if op.op_type not in ("Add", "Concat", "Where"):
        return None
    steps = [scales[name_of(value)].scale for value in op.data if not is_constant(value)]
    # A small term of a sum is small in the result too; a small part of a Concat is not.
    own = max(steps) if op.op_type == "Add" else min(steps)
    coarsest = max(scales[name_of(value)].scale for value in (*op.data, *op.outputs))
    if coarsest > 2 ** (op.activation_spec.bits - _FEWEST_BITS) * own:
        return FloatReason(f"it joins ranges that differ {coarsest / own:.3g} times", Form.FLOAT)
    return None
