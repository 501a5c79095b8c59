"""Applies rewrite rules, each a pattern and its replacement in ONNX's text format."""

from .applying import REWRITE, Rewrite, rewrites_of, warn_of_refused_rules
from .parsing import load_rules, parse_rules

__all__ = [
    "REWRITE",
    "Rewrite",
    "load_rules",
    "parse_rules",
    "rewrites_of",
    "warn_of_refused_rules",
]
