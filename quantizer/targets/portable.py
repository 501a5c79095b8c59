"""The `portable` target is any CPU runtime, so its files hold standard ONNX ops only."""

from dataclasses import replace

from .cpu import CPU

PORTABLE = replace(CPU, domains=frozenset({""}), pairs_by_position=True)
