"""Chooses the scales of a layer's weights."""

import numpy as np

from ..calibration import Histogram
from ..core.choices import Form, ScaleAlgo
from ..forms import can_saturate, weight_spec
from ..graph.basics import Array, name_of
from ..ops.layers.any_op import ANY_OP
from ..ops.op import Family, Op
from ..propagation import (
    QuantParams,
    is_pair_safe,
    recurrent_params,
    symmetric_params,
    to_rows,
    weight_params,
)
from .activation_scales import choose_range
from .constraints import Constraints


def choose_weight_scales(constraints: Constraints, op: Op, form: Form) -> dict[str, QuantParams]:
    if form is Form.FLOAT:
        return {}
    pair_safe = can_saturate(op, form)
    scales = {connection: _scales(constraints, op, connection, form) for connection in op.weights}
    # Scales that were not made for the bound may break it. Unsigned weights never saturate.
    unbounded = [c for c in scales if not _is_bounded(constraints, op, c)]
    if pair_safe and not all(
        _is_safe(constraints, op, scales[c].quantize(op.weight(c))) for c in unbounded
    ):
        return {connection: params.with_sign(False) for connection, params in scales.items()}
    return scales


_SHORTEST_ROW = 32  # values that share a scale
_BOUNDED = (ScaleAlgo.MAX_CH, ScaleAlgo.MAX_CH_RNN, ScaleAlgo.MAX)


def _is_bounded(constraints: Constraints, op: Op, connection: str) -> bool:
    fixed = op.weights[connection].name in constraints.fixed
    return not fixed and constraints.algo(op, connection) in _BOUNDED


def _is_safe(constraints: Constraints, op: Op, codes: Array) -> bool:
    rows = codes if op.family is Family.RECURRENT else to_rows(codes, op.axis)
    return is_pair_safe(rows, constraints.paired_channels(op))


def _scales(constraints: Constraints, op: Op, connection: str, form: Form) -> QuantParams:
    if (name := name_of(op.weights[connection])) in constraints.fixed:
        return constraints.fixed[name]
    weight, algo = op.weight(connection), constraints.algo(op, connection)
    spec, pair_safe = weight_spec(op, form), can_saturate(op, form)
    if algo not in _BOUNDED:
        histogram = Histogram()
        histogram.add(weight)
        low, high = choose_range(histogram, algo, constraints.config.percentile)
        return symmetric_params(max(-low, high), None, spec)
    if op.layer is ANY_OP:
        return _along_best_axis(weight)
    if op.family is not Family.RECURRENT:
        # One scale for each single value would be larger than the values.
        per_channel = algo is ScaleAlgo.MAX_CH and weight.ndim > 1
        return weight_params(
            weight,
            op.axis,
            spec,
            per_channel=per_channel,
            pair_safe=pair_safe,
            channels=constraints.paired_channels(op),
        )
    if algo is ScaleAlgo.MAX:
        rows = weight.reshape(-1, weight.shape[-1])
        return weight_params(rows, 0, per_channel=False, pair_safe=pair_safe)
    sharing = map(op.weight, op.weights) if algo is ScaleAlgo.MAX_CH_RNN else [weight]
    return recurrent_params(*sharing, pair_safe=pair_safe)


def _along_best_axis(weight: Array) -> QuantParams:
    """Nothing tells which axis has the channels, so take the one that gives the finest steps."""
    axes = [axis for axis, size in enumerate(weight.shape) if weight.size >= _SHORTEST_ROW * size]
    grids = [weight_params(weight, 0, per_channel=False), *(weight_params(weight, a) for a in axes)]
    return min(grids, key=lambda grid: float(np.mean(np.square(grid.scale, dtype=float))))
