"""Runs, observes and times a model."""
