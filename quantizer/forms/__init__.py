"""Writes a plan into a copy of the prepared model."""

from .blockwise import BLOCK
from .operands import layer_bias, layer_weight
from .switchboard import emit_switchboard
from .writer import emit

__all__ = ["BLOCK", "emit", "emit_switchboard", "layer_bias", "layer_weight"]
