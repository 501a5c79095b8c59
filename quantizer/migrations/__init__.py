"""Holds what exists only so that the stored files of earlier releases give the same model."""
