"""A layer's weight and bias as the plan has them, after SmoothQuant, GPTQ and bias correction."""

import numpy as np

from ..graph.basics import Array, constant_of
from ..ops.op import Family, Op
from ..plan import BIAS, SMOOTHING, OpPlan, codes_key


def layer_weight(op: Op, plan: OpPlan, connection: str | None = None) -> Array:
    """The float weight, multiplied by what smoothing takes from the input."""
    weight = op.weight(connection)
    if SMOOTHING not in plan.arrays or connection == "R":
        return weight
    return np.asarray(
        weight * np.expand_dims(plan.arrays[SMOOTHING], 0 if weight.ndim > 2 else op.axis)
    )


def layer_codes(op: Op, plan: OpPlan, connection: str) -> Array:
    if codes_key(connection) in plan.arrays:
        return plan.arrays[codes_key(connection)]
    return plan.weights[connection].quantize(layer_weight(op, plan, connection))


def layer_bias(op: Op, plan: OpPlan) -> Array | None:
    own = op.view.optional("B") if op.family is Family.RECURRENT else op.bias
    return plan.arrays.get(BIAS, constant_of(own))
