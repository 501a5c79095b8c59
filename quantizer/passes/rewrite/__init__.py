"""Rewrite rules as data: a pattern and its replacement in ONNX's text format."""

from .applying import Rewrite, apply_rules, replay_rules
from .parsing import load_rules, parse_rules
from .rule import Rule

__all__ = ["Rewrite", "Rule", "apply_rules", "load_rules", "parse_rules", "replay_rules"]
