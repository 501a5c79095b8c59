"""w @ x  ->  (x' @ w')', since the integer kernels take a weight only on the right."""

import numpy as np

from ...graph.basics import input_at, is_constant, is_op
from .site import Edit, Site
from .speed_pass import SpeedPass


def _left_weight(site: Site, op_type: str) -> np.ndarray | None:
    weight = site.constant_input(0) if is_op(site.node, op_type) else None
    if weight is None or weight.ndim != 2 or weight.dtype != np.float32:
        return None
    return None if is_constant(site.input(1)) else weight


def _turn_mat_mul(site: Site) -> Edit | None:
    weight = _left_weight(site, "MatMul")
    dims = None if weight is None else site.dims(site.input(1))
    if weight is None or dims is None:
        return None
    order = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]

    def make() -> None:
        if len(dims) == 1:
            site.replace_by(site.op("MatMul", site.input(1), weight.T))
        else:
            y = site.op("MatMul", site.op("Transpose", site.input(1), perm=order), weight.T)
            site.replace_by(site.op("Transpose", y, perm=order))

    return Edit([site.node], make)


def _turn_gemm(site: Site) -> Edit | None:
    weight, get = _left_weight(site, "Gemm"), site.node.attributes.get_float
    bias = site.constant_input(2)
    if weight is None or (bias is None and input_at(site.node, 2) is not None):
        return None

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
    [_turn_mat_mul, _turn_gemm],
    retypes=True,
    helps_float=True,
)
