"""Writes a plan into a copy of the prepared model."""

from .writer import emit

__all__ = ["emit"]
