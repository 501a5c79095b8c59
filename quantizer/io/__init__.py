"""Reads and writes model files, archives and temporary data."""
