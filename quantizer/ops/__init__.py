"""Knows each op type."""
