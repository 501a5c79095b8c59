"""What the figures were measured on."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

LIBRARIES = ("onnxruntime", "onnx", "numpy", "nncf")


def describe_machine() -> dict[str, Any]:
    """The CPU's name, whether it has VNNI (None if unknown), and library versions."""
    cpu = _cpu_info()
    return {
        "cpu": cpu.get("model name") or platform.processor() or platform.machine(),
        "vnni": "vnni" in cpu["flags"] if "flags" in cpu else None,
        "versions": {"python": platform.python_version()} | _installed_versions(),
    }


def _cpu_info() -> dict[str, str]:
    source = Path("/proc/cpuinfo")
    lines = source.read_text().splitlines() if source.exists() else []
    return {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}


def _installed_versions() -> dict[str, str]:
    return {name: d.version for name in LIBRARIES for d in metadata.distributions(name=name)}
