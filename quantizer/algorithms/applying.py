"""Applies GPTQ and bias correction to a layer, from samples of its inputs."""

from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from ..forms import can_saturate, layer_bias, layer_weight
from ..graph.basics import Array, name_of
from ..io.spill_file import Spilled
from ..ops.op import Family, Op
from ..plan import BIAS, OFFSET, SMOOTHING, OpPlan, quantized_key
from ..planning import FloatGraph
from ..propagation import from_rows, pair_safe_rows, to_rows
from ..statistics.layer_inputs import LayerInput, Slot
from .bias_correction import corrected_bias, mean_error
from .gptq import gptq_round, learn_feedback, smooth_feedback

_FEWEST_ROWS = 32
_FIRSTS = 0.25  # their weight, against all other rows

SMOOTHED, ROUNDED, CORRECTED = "SmoothQuant", "GPTQ", "bias correction"


class AlgorithmRunner:
    """Applies the algorithms. Forms that give a weight the same scales share its rounding."""

    def __init__(self, graph: FloatGraph, seen: Mapping[Slot, LayerInput]) -> None:
        self._graph, self._seen = graph, seen
        self._done: dict[object, tuple[Array | None, Array]] = {}
        self._learned: dict[LayerInput, tuple[Spilled, Array]] = {}

    def __call__(self, layer: OpPlan, skipped: Container[str] = ()) -> OpPlan:
        if ROUNDED in skipped and CORRECTED in skipped:
            return layer
        op, arrays, shifts = self._graph.ops[layer.name], dict(layer.arrays), {}
        for connection, params in layer.weights.items():
            if self._may_round(op, layer, connection):
                smoothing = layer.arrays.get(SMOOTHING, np.zeros(0)).tobytes()
                key = (
                    op.name,
                    connection,
                    params.scale.tobytes(),
                    smoothing,
                    can_saturate(op, layer.form),
                    ROUNDED in skipped,
                )
                if key not in self._done:
                    self._done[key] = self._round(op, layer, connection, ROUNDED not in skipped)
                quantized, shifts[connection] = self._done[key]
                arrays |= {} if quantized is None else {quantized_key(connection): quantized}
        if OFFSET in arrays:  # whose own bias leaves no mean error to speak of
            shifts = {}
        bias = layer_bias(op, layer)
        if bias is None and shifts and self._reads_an_offset(op):
            bias = np.zeros(op.weight().shape[op.axis], np.float32)
        if bias is not None and shifts and layer.form.is_integer and CORRECTED not in skipped:
            arrays[BIAS] = corrected_bias(bias, [shifts.get(name) for name in op.weights])
        return replace(layer, arrays=arrays)

    def forget(self) -> None:
        """Free the quantized weights. Any that are asked for again are rounded anew."""
        self._done.clear()

    def _reads_an_offset(self, op: Op) -> bool:
        """Tell whether a product's input is mostly its mean.

        Then most of a product's error is the same in every row, and worth a new bias.
        """
        if op.family is not Family.PRODUCT:
            return False
        rows = self._seen[op.name, "B"].rows(_FEWEST_ROWS).astype(np.float64)
        return bool(np.square(rows.mean(0)).sum() > rows.var(0).sum())

    def _may_round(self, op: Op, layer: OpPlan, connection: str) -> bool:
        source, seen = op.weights[connection], self._seen.get((op.name, connection))
        # A weight with a fixed scale came already rounded.
        own = name_of(source) not in self._graph.constraints.fixed and not self._graph.is_tied(op)
        enough = seen is not None and len(seen) >= _FEWEST_ROWS
        return own and enough and layer.weights[connection].dtype == "int8"

    def _round(
        self, op: Op, layer: OpPlan, connection: str, feedback: bool
    ) -> tuple[Array | None, Array]:
        """Return GPTQ's values, or None for the nearest, and each output's mean error."""
        weight, params = layer_weight(op, layer, connection), layer.weights[connection]
        recurrent = op.family is Family.RECURRENT
        channels = weight.shape[2 if recurrent else 1 - op.axis]
        learned, means = self._learn(self._seen[op.name, connection], channels)
        smoothing = None if connection == "R" else layer.arrays.get(SMOOTHING)
        means = means if smoothing is None else means / smoothing
        targets = weight / params.steps(weight.ndim)
        if not recurrent:  # whose weights are [direction, output, value] as they are
            targets = to_rows(targets, op.axis).reshape(len(means), -1, means.shape[1])
        if not feedback:
            return None, mean_error(targets - np.rint(targets).clip(-127, 127), params.scale, means)
        shares = learned() if smoothing is None else smooth_feedback(learned(), smoothing)
        quantized = gptq_round(targets, shares, channels, can_saturate(op, layer.form))
        if can_saturate(op, layer.form) and self._graph.constraints.paired_channels(op) % 2:
            # The rounding minds one pairing. The scale makes the nearest values safe in both.
            is_safe = pair_safe_rows(quantized.reshape(-1, quantized.shape[2]), channels)
            nearest = np.rint(targets).clip(-127, 127).astype(np.int8)
            quantized = np.where(is_safe.reshape(*quantized.shape[:2], 1), quantized, nearest)
        shift = mean_error(targets - quantized, params.scale, means)
        return quantized if recurrent else from_rows(quantized, weight.shape, op.axis), shift

    def _learn(self, seen: LayerInput, channels: int) -> tuple[Spilled, Array]:
        """Return GPTQ's feedback matrix, and the mean of the rows."""
        if seen not in self._learned:
            rows = seen.rows()
            feedback = learn_feedback(_with_firsts(rows, seen.firsts()), channels)
            self._learned[seen] = seen.spill.put(feedback), rows.mean(0)
        return self._learned[seen]


def _with_firsts(rows: Array, firsts: Array) -> Array:
    """Add the first position of each sequence to the rows, with extra weight.

    Every position attends to a sequence's first, so its error counts far more than its share.
    """
    if not len(firsts):
        return rows
    usual = np.median(np.linalg.norm(rows, axis=-1)) * np.sqrt(_FIRSTS * len(rows) / len(firsts))
    sizes = np.maximum(np.linalg.norm(firsts, axis=-1, keepdims=True), 1e-20)
    return np.concatenate([rows, firsts * (usual / sizes)], dtype=np.float32)


def algorithms_of(layer: OpPlan) -> list[str]:
    done = {
        SMOOTHED: SMOOTHING in layer.arrays,
        ROUNDED: any(quantized_key(connection) in layer.arrays for connection in layer.weights),
        CORRECTED: BIAS in layer.arrays,
    }
    return [name for name, applies in done.items() if applies]
