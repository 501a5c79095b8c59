"""Applies to a layer the repairs that need sampled inputs and cost nothing at run time."""

from dataclasses import replace

import numpy as np

from ..choices import Form
from ..emit import layer_weight
from ..graphs import constant_of, name_of
from ..ops import Op
from ..plan import BIAS, CODES, SMOOTHING, OpPlan
from ..planning import Problem
from ..propagation import from_rows, to_rows
from .bias_correction import corrected_bias
from .layer_inputs import LayerInput
from .rounding import round_with_feedback

_FEWEST_ROWS = 32


def repair(problem: Problem, op: Op, layer: OpPlan, seen: LayerInput | None) -> OpPlan:
    if seen is None or layer.form is Form.FLOAT or len(seen.stored) < _FEWEST_ROWS:
        return layer
    ((connection, params),) = layer.weights.items()
    source = op.weights[connection]
    # A fixed grid came with its codes, and a tied weight is stored once only if all round it alike.
    if name_of(source) in problem.fixed or len(source.uses()) > 1 or params.dtype != "int8":
        return layer
    weight, inputs = (
        layer_weight(op, layer),
        seen.rows() / layer.arrays.get(SMOOTHING, np.float32(1)),
    )
    groups = inputs.shape[1]
    steps = np.broadcast_to(params.scale, weight.shape[op.axis]).reshape(groups, -1, 1)
    targets = to_rows(weight, op.axis).reshape(groups, steps.shape[1], -1) / steps
    channels = weight.shape[1 - op.axis]
    codes = round_with_feedback(targets, inputs, channels, op.can_saturate(layer.form))
    arrays = {**layer.arrays, CODES: from_rows(codes, weight.shape, op.axis)}
    if layer.form.is_integer and op.bias is not None:
        arrays[BIAS] = corrected_bias(constant_of(op.bias), (targets - codes) * steps, inputs)
    return replace(layer, arrays=arrays)
