"""Turns the user's data, in whatever form, into feeds that fit the model."""

from .reading import count_feeds, list_shards, read_feeds, read_labelled
from .specs import fit_feed

__all__ = ["count_feeds", "fit_feed", "list_shards", "read_feeds", "read_labelled"]
