"""Shows what was done to a model and what it cost: as a page, as text and as JSON."""

from .report import Report

__all__ = ["Report"]
