"""Describes each type of op with weights: convolutions, products, recurrences and lookups."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, is_constant
from .kernel_limits import unusable_bias
from .op import Family, LayerSpec, Op
from .op_spec import OpSpec, Role

_DEFAULT_GRU_ACTIVATIONS = ["sigmoid", "tanh"]


def _read_conv(op: Op) -> str:
    op.groups = int(op.view.attribute("group"))
    return unusable_bias(op)


def _patches(op: Op, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Return samples of the input windows that a Conv multiplies with its filters."""
    kernel, size = np.array(op.weight().shape[2:]), np.array(x.shape[2:])
    strides, dilations = (
        np.array(op.view.attribute(a) or [1] * len(size)) for a in ("strides", "dilations")
    )
    reach = dilations * (kernel - 1)
    pads = np.array(op.view.attribute("pads") or [0] * 2 * len(size)).reshape(2, -1)
    if op.view.attribute("auto_pad").startswith("SAME"):
        total = np.maximum((size - 1) // strides * strides + reach + 1 - size, 0)
        before = (total + (op.view.attribute("auto_pad") == "SAME_LOWER")) // 2
        pads = np.stack([before, total - before])
    places = (len(x), *np.maximum((size + pads.sum(0) - reach - 1) // strides + 1, 1).tolist())
    picks = rng.choice(math.prod(places), min(count, math.prod(places)), replace=False)
    image, *corner = np.unravel_index(np.sort(picks), places)
    taps = np.indices(kernel.tolist()).reshape(len(size), 1, -1)
    # [axis, patch, tap]
    at = (np.array(corner).T * strides - pads[0]).T[:, :, None] + taps * dilations[:, None, None]
    inside = np.clip(at, 0, size[:, None, None] - 1)
    values = np.moveaxis(x, 1, -1)[(image[:, None], *inside)]
    values[(at != inside).any(0)] = 0
    by_group = values.reshape(*values.shape[:2], op.groups, -1).swapaxes(1, 2)
    return np.asarray(by_group.reshape(len(values), op.groups, -1))


CONV = LayerSpec(
    OpSpec("Conv", Role.LAYER, ("X",), ("W",), "B", 0, "QLinearConv"),
    Family.CONV,
    _read_conv,
    rows={"W": _patches},
)
CONV_TRANSPOSE = LayerSpec(
    OpSpec("ConvTranspose", Role.LAYER, ("X",), ("W",), "B", 1, "ConvTranspose"),
    Family.OTHER,
    lambda op: "onnxruntime has no integer ConvTranspose",
    uses=lambda op, inputs, outputs: inputs / len(op.weight()),
)


def _constant_operand(op: Op) -> dict[str, ir.Value]:
    connection = "A" if is_constant(op.data[0]) else "B"
    return {connection: op.view.value(connection)}


def _read_mat_mul(op: Op) -> str:
    if "A" in op.weights:
        return _take_left_operand(op)
    return "" if op.weight().ndim == 2 else "the integer kernels take only a 2-D weight"


def _read_gemm(op: Op) -> str:
    if "A" in op.weights:
        return _take_left_operand(op)
    op.axis = 0 if op.view.attribute("transB") else 1
    if op.view.attribute("transA") or op.view.attribute("alpha") != 1:
        return "the integer kernels take neither transA nor alpha"
    has_beta = op.bias is not None and op.view.attribute("beta") != 1
    return unusable_bias(op) or ("the integer kernels do not take beta" if has_beta else "")


def _take_left_operand(op: Op) -> str:
    op.data, op.axis = [op.view.value("B")], -2 % op.weight().ndim
    return "its weight is the left operand"


MAT_MUL = LayerSpec(
    OpSpec("MatMul", Role.LAYER, ("A",), ("B",), None, -1, "QLinearMatMul"),
    Family.PRODUCT,
    _read_mat_mul,
    _constant_operand,
)
GEMM = LayerSpec(
    OpSpec("Gemm", Role.LAYER, ("A",), ("B",), "C", 1, "QGemm"),
    Family.PRODUCT,
    _read_gemm,
    _constant_operand,
)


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
    """Describe a recurrent op, whose weights are [direction, gate row, value]."""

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

# With a constant table, a Gather is an embedding, and so a layer.
GATHER = LayerSpec(
    OpSpec("Gather", Role.IMMUTABLE, ("data",), ("data",), kernel="Gather"),
    Family.LOOKUP,
    lambda op: "a lookup has no arithmetic to speed up",
)
