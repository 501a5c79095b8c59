"""Scores one model against another."""
