"""Turns ranges into a scale for every tensor. It works on arrays and names, not on graphs."""

from .params import Origin, QuantParams
from .quant_spec import QuantSpec
from .spread import Join, Link, find_groups, propagate
from .weights import (
    INT8_WEIGHTS,
    PAIR_LIMIT,
    from_rows,
    is_pair_safe,
    make_room_for_bias,
    pair_safe_rows,
    recurrent_params,
    symmetric_params,
    to_rows,
    weight_params,
)

__all__ = [
    "INT8_WEIGHTS",
    "PAIR_LIMIT",
    "Join",
    "Link",
    "Origin",
    "QuantParams",
    "QuantSpec",
    "find_groups",
    "from_rows",
    "is_pair_safe",
    "make_room_for_bias",
    "pair_safe_rows",
    "propagate",
    "recurrent_params",
    "symmetric_params",
    "to_rows",
    "weight_params",
]
