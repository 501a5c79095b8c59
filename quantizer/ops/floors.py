"""Finds the lowest value of an activation such as ReLU, GELU or SiLU, however it is spelled."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir
from scipy import special

from ..graph.basics import MICROSOFT, Array, constant_of

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    # Near a pole, the points would miss the lowest values.
    "Div": lambda a, b: a / np.where(np.all(b > 0) or np.all(b < 0), b, np.nan),
    "Erf": special.erf,
    "Gelu": lambda x: x * special.ndtr(x),  # its tanh variant is within 0.001
    "Mul": np.multiply,
    "Pow": lambda a, b: np.power(a, np.where(b < 0, np.nan, b)),
    "Relu": partial(np.maximum, 0),
    "Sigmoid": special.expit,
    "Tanh": np.tanh,
}
_MOST_STEPS = 10  # the longest path through GELU's tanh variant has 9
_POINTS = np.outer([-1, 1], np.append(np.geomspace(1e-6, 1e9, 4096), np.finfo(np.float32).max))


def floor_of(value: ir.Value) -> float:
    """Return about the least of a function of one tensor, or else minus infinity."""
    sources: set[ir.Value] = set()

    def curve(x: ir.Value, steps: int) -> Array:
        if (constant := constant_of(x)) is not None:
            return constant.reshape(())
        node = x.producer()
        if node is None or not steps or not _is_one_function(node):
            sources.add(x)
            return _POINTS
        return _FUNCTIONS[node.op_type](*(curve(each, steps - 1) for each in node.inputs if each))

    with np.errstate(all="ignore"):
        values = np.broadcast_to(curve(value, _MOST_STEPS), _POINTS.shape)
    least = float(values[:, :-1].min())
    has_floor = np.isfinite(least) and values[:, -1].min() >= least  # it falls no further
    return least if len(sources) == 1 and has_floor else -np.inf


def _is_one_function(node: ir.Node) -> bool:
    """Tell whether the node applies a known function, which is the same for every channel."""
    constants = (array for array in map(constant_of, node.inputs) if array is not None)
    is_known = node.op_type in _FUNCTIONS and node.domain in ("", MICROSOFT)
    return is_known and all(array.size == 1 for array in constants)
