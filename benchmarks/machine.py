"""What the figures were measured on."""

import platform
from importlib import metadata
from pathlib import Path
from runpy import run_path
from typing import Any

# Importing the package would add its memory to that of every peer.
find_cpu = run_path(str(Path(__file__).parents[1] / "quantizer/runtime/cpu.py"))["find_cpu"]

LIBRARIES = ("onnxruntime", "onnx", "numpy", "nncf", "openvino")


def describe_machine() -> dict[str, Any]:
    """The CPU's name, whether it has VNNI (None if unknown), and library versions."""
    cpu = find_cpu()
    return {
        "cpu": cpu.name,
        "vnni": cpu.vnni,
        "versions": {"python": platform.python_version()} | _installed_versions(),
    }


def _installed_versions() -> dict[str, str]:
    return {name: d.version for name in LIBRARIES for d in metadata.distributions(name=name)}
