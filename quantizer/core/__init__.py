"""Errors, named choices, progress and the process: what every other package may use."""
