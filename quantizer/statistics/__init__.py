"""Runs the float model, to learn about its tensors."""
