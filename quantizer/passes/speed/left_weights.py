"""Moves a weight to the right, where the integer kernels take it: w @ x  ->  (x' @ w')'."""

import numpy as np

from ...graph.basics import Array, is_computed, is_constant
from .site import Edit, Site, require, required
from .speed_pass import SpeedPass


def _left_weight(site: Site) -> Array:
    weight = required(site.weight(0))
    require(weight.ndim == 2 and not is_constant(site.input(1)))
    return weight


def _turn_mat_mul(site: Site) -> Edit:
    weight, dims = _left_weight(site), required(site.dims(site.input(1)))
    order = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]

    def make() -> None:
        if len(dims) == 1:
            site.replace_by(site.op("MatMul", site.input(1), weight.T))
        else:
            y = site.op("MatMul", site.op("Transpose", site.input(1), perm=order), weight.T)
            site.replace_by(site.op("Transpose", y, perm=order))

    return Edit([site.node], make)


def _turn_gemm(site: Site) -> Edit:
    weight, bias, get = _left_weight(site), site.constant_input(2), site.node.attributes.get_float
    require(not is_computed(site.node, 2))

    def make() -> None:
        matrix = weight if site.node.attributes.get_int("transA") else weight.T
        x = site.input(1)
        x = x if site.node.attributes.get_int("transB") else site.op("Transpose", x, perm=[1, 0])
        y = site.op("MatMul", x, matrix * np.float32(get("alpha", 1.0)))
        if bias is not None:
            turned = np.atleast_2d(bias).T * np.float32(get("beta", 1.0))
            y = site.op("Add", y, turned[0] if len(turned) == 1 else turned)
        site.replace_by(site.op("Transpose", y, perm=[1, 0]))

    return Edit([site.node], make)


LEFT_WEIGHTS = SpeedPass(
    "left_weights",
    "Products turned so that the weight is on the right",
    {"MatMul": [_turn_mat_mul], "Gemm": [_turn_gemm]},
    retypes=True,
    helps_float=True,
)
