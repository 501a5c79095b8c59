"""Workloads that can be built from published packages alone, one to a module."""
