"""From ranges to a scale for every tensor. Works on arrays and names; knows no graph."""

from .params import Origin, QuantParams, activation_params
from .quant_spec import QuantSpec
from .spread import Join, Link, find_groups, propagate
from .weights import (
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
    "PAIR_LIMIT",
    "Join",
    "Link",
    "Origin",
    "QuantParams",
    "QuantSpec",
    "activation_params",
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
