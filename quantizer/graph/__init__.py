"""Reads and edits ONNX graphs, and infers their shapes."""
