"""Holds what every other package may use: errors, named choices, progress and the process."""
