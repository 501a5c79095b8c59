"""Describes LSTM, GRU and RNN as layers. Their weights are [direction, gate row, value]."""

from collections.abc import Callable

import numpy as np

from ...graph.basics import Array, is_constant
from ..op import Family, LayerSpec, Op
from ..op_spec import OpSpec, Role

_DEFAULT_GRU_ACTIVATIONS = ["sigmoid", "tanh"]


def _batch_major(op: Op) -> str:
    is_batch_major = op.node.attributes.get_int("layout")
    return "the integer form takes only time-major input" if is_batch_major else ""


def _gru_limit(op: Op) -> str:
    view = op.view
    activations = [name.lower() for name in view.attribute("activations") or ()]
    if activations != _DEFAULT_GRU_ACTIVATIONS * (len(activations) // 2):
        return "the integer GRU takes only the default activations"
    if view.attribute("clip") is not None:
        return "the integer GRU does not take clip"
    if view.optional("B") is not None and not is_constant(view.optional("B")):
        return "the integer GRU takes only a constant bias"
    return ""


def _states(op: Op, y: Array, count: int, rng: np.random.Generator) -> Array:
    """Return samples of the hidden states.

    R multiplies the op's own results, which are [..., direction, batch, state].
    """
    states = np.moveaxis(y, -3, -2).reshape(-1, y.shape[-3], y.shape[-1])
    return rng.permutation(states)[:count]


def _recurrent(op_type: str, kernel: str, limit: Callable[[Op], str]) -> LayerSpec:
    def read(op: Op) -> str:
        op.groups = 2 if op.view.attribute("direction") == "bidirectional" else 1
        return limit(op)

    return LayerSpec(
        OpSpec(op_type, Role.LAYER, ("X",), ("W", "R"), None, 1, kernel),
        Family.RECURRENT,
        read,
        rows={"R": _states},
        uses=lambda op, inputs, outputs: inputs / op.weight().shape[2],
    )


LSTM = _recurrent("LSTM", "DynamicQuantizeLSTM", _batch_major)
GRU = _recurrent("GRU", "GRU", lambda op: _batch_major(op) or _gru_limit(op))
RNN = _recurrent("RNN", "RNN", lambda op: "onnxruntime has no integer RNN")
