"""Spells out the ops that hide a Conv or a MatMul, so that it can take an integer form.

The runtime fuses again whatever stays float.
"""

import math
import re

import numpy as np
import onnx_ir as ir

from ...graph.basics import MICROSOFT, input_at, is_constant, is_read
from .site import Edit, Site, require, required
from .speed_pass import SpeedPass

# The attributes that each takes from the fused op's list of numbers.
_ACTIVATIONS = {
    **dict.fromkeys(("", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "Clip"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
_EQUATION = re.compile(r"([a-zA-Z.]+),([a-zA-Z.]+)->([a-zA-Z.]+)")


def _layer_and_activation(site: Site) -> Edit:
    node, get = site.node, site.node.attributes.get_float
    activation = node.attributes.get_string("activation", "")
    require(site.weight() is not None and activation in _ACTIVATIONS)
    numbers = node.attributes.get_floats("activation_params")
    numbers = numbers or [get("activation_alpha", 0.0), get("activation_beta", 0.0)]

    def make() -> None:
        own = {name: a for name, a in node.attributes.items() if not name.startswith("activation")}
        y = site.op(node.op_type.removeprefix("Fused"), *node.inputs[:3], **own)
        if (skip := input_at(node, 3)) is not None:
            y = site.op("Add", y, skip)
        if activation:
            bounds = [np.float32(n) for n in numbers if activation == "Clip"]
            named = dict(zip(_ACTIVATIONS[activation], numbers, strict=False))
            y = site.op(activation, y, *bounds, **named)
        site.replace_by(y)

    return Edit([node], make)


def _scaled_product(site: Site) -> Edit:
    weight, attributes = required(site.weight()), site.node.attributes
    turns_data = any(map(attributes.get_int, ("transA", "transBatchA", "transBatchB")))
    require(weight.ndim == 2 and not turns_data)

    def make() -> None:
        matrix = weight.T if attributes.get_int("transB") else weight
        factor = np.float32(attributes.get_float("alpha", 1.0))
        site.replace_by(site.op("MatMul", site.input(0), matrix * factor))

    return Edit([site.node], make)


def _einsum(site: Site) -> Edit:
    """Write an Einsum as a MatMul, if it sums over some axes of a weight and keeps the others."""
    require(len(site.node.inputs) == 2)
    at = int(not is_constant(site.input(0)))
    weight, equation = required(site.weight(at)), site.node.attributes.get_string("equation", "")
    terms = required(_EQUATION.fullmatch(equation.replace(" ", "")))
    x, w, y = terms[2 - at], terms[1 + at], terms[3]
    if "..." in x:
        digits = "0123456789"[: len(required(site.dims(site.input(1 - at)))) - len(x) + 3]
        x, y = x.replace("...", digits), y.replace("...", digits)
    kept, summed = [a for a in x if a not in w], [a for a in x if a in w]
    made = [a for a in w if a not in x]
    is_plain = all(len(set(term)) == len(term) for term in (x, w, y)) and len(w) == weight.ndim
    require(is_plain and summed and sorted(y) == sorted(kept + made))
    # An Einsum broadcasts an axis of size 1 that it sums over. A MatMul does not.
    lengths = [weight.shape[w.index(a)] for a in summed]
    own = dict(zip(x, site.input_dims(1 - at), strict=False))
    unsure = [n for a, n in zip(summed, lengths, strict=True) if own.get(a) != n]
    may_broadcast = bool(unsure) and not site.is_released
    require(not (may_broadcast and 1 in unsure))

    def turned(value: ir.Value, before: list[str], after: list[str]) -> ir.Value:
        order = list(map(before.index, after))
        return value if before == after else site.op("Transpose", value, perm=order)

    def make() -> None:
        matrix = weight.transpose(list(map(w.index, summed + made)))
        inputs, outputs = math.prod(matrix.shape[: len(summed)]), matrix.shape[len(summed) :]
        rows = turned(site.input(1 - at), list(x), kept + summed)
        if may_broadcast:
            rows = site.op("Expand", rows, lengths)
        if len(summed) > 1:
            rows = site.op("Reshape", rows, [*[0] * len(kept), inputs])
        result = site.op("MatMul", rows, matrix.reshape(inputs, -1))
        if len(made) != 1:
            result = site.op("Reshape", result, [*[0] * len(kept), *outputs])
        site.replace_by(turned(result, kept + made, list(y)))

    return Edit([site.node], make)


def _attention(site: Site) -> Edit:
    """Write Attention(x, w, b) as MultiHeadAttention(x @ w + b), unless it keeps a cache."""
    node, weight = site.node, required(site.weight())
    require(input_at(node, 4) is None and not any(map(is_read, node.outputs[1:])))
    require(not node.attributes.get_int("do_rotary"))

    def make() -> None:
        y = site.op("MatMul", site.input(0), site.input(1))
        y = y if input_at(node, 2) is None else site.op("Add", y, site.input(2))
        ends = np.cumsum([0, *site.ints("qkv_hidden_sizes", [weight.shape[1] // 3] * 3)]).tolist()
        parts = [site.op("Slice", y, ends[i : i + 1], ends[i + 1 : i + 2], [2]) for i in range(3)]
        names = ("num_heads", "scale", "mask_filter_value", "unidirectional")
        own = {name: node.attributes[name] for name in names if name in node.attributes}
        masks = input_at(node, 3), input_at(node, 5)
        mixed = site.op("MultiHeadAttention", *parts, None, *masks, domain=MICROSOFT, **own)
        site.replace_by(mixed)
        mixed.dtype = ir.DataType.FLOAT

    return Edit([node], make)


UNFUSE_LAYERS = SpeedPass(
    "unfuse_layers",
    "Fused layers and Einsums as plain Convs and products",
    {
        f"{MICROSOFT}.FusedConv": [_layer_and_activation],
        f"{MICROSOFT}.FusedGemm": [_layer_and_activation],
        f"{MICROSOFT}.FusedMatMul": [_scaled_product],
        "Einsum": [_einsum],
    },
    always_pays=True,
)
UNFUSE_ATTENTION = SpeedPass(
    "unfuse_attention",
    "The weights of fused attention as a plain product",
    {f"{MICROSOFT}.Attention": [_attention]},
    always_pays=True,
    domain=MICROSOFT,
)
