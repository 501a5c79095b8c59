"""Holds what the user asked for."""

from .options import QuantizerConfig, own_config

__all__ = ["QuantizerConfig", "own_config"]
