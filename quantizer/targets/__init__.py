"""Describes the runtimes that a file can be made for."""
