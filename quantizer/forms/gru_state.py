"""The product of a GRU's state, on a grid that is found once for all steps.

Each step mixes the state with a tanh, so it never passes 1, or its row's peak in the first state.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array
from ..propagation import QuantParams
from .builder import Builder
from .dynamic_row import reduce_rows
from .products import Matrix, add_bias, integer_product

Product = Callable[[ir.Value, Matrix], ir.Value]

_UNIT = QuantParams(1 / 127, 128)
_FEWEST_CODES = 16


def fills_the_grid(biases: Array) -> bool:
    """Whether the biases keep the state large enough for that grid, however quiet the input is."""
    gates = biases.reshape(6, -1)
    blank_state = np.tanh(gates[2] + gates[5] / 2)
    return bool(np.abs(blank_state).max() >= _FEWEST_CODES * _UNIT.scale)


def state_product(b: Builder, first: ir.Value | None) -> Product:
    """`first` is the state before the first step, or None if that is zero."""
    scale, zero_point = b.grid(_UNIT, "state")
    if first is None:
        return lambda h, w: integer_product(b, b.quantize(h, _UNIT, "state"), scale, zero_point, w)
    peaks = reduce_rows(b, "ReduceMax", b.op("Abs", first), 1)
    steps = b.op("Max", b.op("Mul", peaks, scale), scale)
    flat = b.op("Squeeze", steps, b.ints(1))
    zero_points = b.op("Expand", zero_point, b.op("Shape", flat))

    def product(h: ir.Value, w: Matrix) -> ir.Value:
        codes = b.op("QuantizeLinear", h, flat, zero_points, axis=0, domain=b.qdq_domain)
        # The kernel would add a bias before it scales the rows.
        y = integer_product(b, codes, steps, zero_point, replace(w, bias=None))
        return add_bias(b, y, w.bias)

    return product
