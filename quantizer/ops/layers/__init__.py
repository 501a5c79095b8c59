"""Describes the ops with weights, in one file for each family."""
