"""Applies to a layer the repairs that need sampled inputs and cost nothing at run time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..emit import layer_weight
from ..graphs import Array, constant_of, name_of
from ..op_table import RECURRENT
from ..ops import Op
from ..plan import BIAS, SMOOTHING, OpPlan, codes_key
from ..planning import Problem
from ..propagation import from_rows, to_rows
from .bias_correction import corrected_bias
from .layer_inputs import LayerInput, Slot
from .rounding import round_with_feedback

_FEWEST_ROWS = 32


class Repairer:
    """Forms that give a weight the same grid share one rounding of it."""

    def __init__(self, problem: Problem, seen: Mapping[Slot, LayerInput]) -> None:
        self._problem, self._seen = problem, seen
        self._done: dict[object, dict[str, Array]] = {}

    def __call__(self, layer: OpPlan) -> OpPlan:
        op, arrays = self._problem.ops[layer.name], dict(layer.arrays)
        for connection, params in layer.weights.items():
            if self._may_round(op, layer, connection):
                smoothing = layer.arrays.get(SMOOTHING, np.zeros(0)).tobytes()
                grid = (params.scale.tobytes(), smoothing, op.can_saturate(layer.form))
                if (key := (op.name, connection, grid)) not in self._done:
                    self._done[key] = _repair(
                        op, layer, connection, self._seen[op.name, connection]
                    )
                arrays |= self._done[key]
        if not layer.form.is_integer:
            arrays.pop(BIAS, None)  # in float arithmetic the op keeps its own bias
        return replace(layer, arrays=arrays)

    def _may_round(self, op: Op, layer: OpPlan, connection: str) -> bool:
        source, seen = op.weights[connection], self._seen.get((op.name, connection))
        # A fixed grid came with its codes.
        own = name_of(source) not in self._problem.fixed and not self._problem.is_tied(op)
        enough = seen is not None and len(seen.stored) >= _FEWEST_ROWS
        return own and enough and layer.weights[connection].dtype == "int8"


def _repair(op: Op, layer: OpPlan, connection: str, seen: LayerInput) -> dict[str, Array]:
    weight, inputs = layer_weight(op, layer, connection), seen.rows()
    if SMOOTHING in layer.arrays and connection != "R":
        inputs /= layer.arrays[SMOOTHING]
    params, pair_safe = layer.weights[connection], op.can_saturate(layer.form)
    targets = weight / params.steps(weight.ndim)
    if op.op_type in RECURRENT:  # already [direction, output, value]
        return {
            codes_key(connection): round_with_feedback(targets, inputs, weight.shape[2], pair_safe)
        }
    targets = to_rows(targets, op.axis).reshape(inputs.shape[1], -1, inputs.shape[2])
    codes = round_with_feedback(targets, inputs, weight.shape[1 - op.axis], pair_safe)
    arrays = {codes_key(connection): from_rows(codes, weight.shape, op.axis)}
    if (bias := constant_of(op.bias)) is not None:
        arrays[BIAS] = corrected_bias(bias, targets - codes, params.scale, inputs)
    return arrays
