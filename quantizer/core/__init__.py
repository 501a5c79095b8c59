"""Reads, edits and writes graphs and files."""
