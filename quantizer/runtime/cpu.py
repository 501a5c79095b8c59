"""Describes the CPU that timings are taken on."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

_X86 = ("x86", "amd64", "i386", "i686")


class Cpu(NamedTuple):
    """Names a CPU. `vnni` says whether it has x86's INT8 dot products, or is None if unknown."""

    name: str
    vnni: bool | None


def describe_cpu() -> str:
    name, vnni = find_cpu()
    return f"{name}, " + {True: "with VNNI", False: "without VNNI", None: "VNNI unknown"}[vnni]


@cache
def find_cpu() -> Cpu:
    try:
        name, vnni = _ask_system()
    except (OSError, ValueError, subprocess.SubprocessError):
        name, vnni = "", None
    machine = platform.machine()
    if vnni is None and machine:
        vnni = _numpy_finds_vnni() if machine.lower().startswith(_X86) else False
    return Cpu(" ".join(name.split()) or machine or "unknown CPU", vnni)


def _ask_system() -> Cpu:
    if sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return Cpu(str(winreg.QueryValueEx(key, "ProcessorNameString")[0]), None)
    elif sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
        return Cpu(answer.stdout, None)
    else:
        lines = Path("/proc/cpuinfo").read_text("utf-8", "replace").splitlines()
        info = {key.strip(): value for key, _, value in (line.partition(":") for line in lines)}
        return Cpu(info.get("model name", ""), "vnni" in info["flags"] if "flags" in info else None)


def _numpy_finds_vnni() -> bool | None:
    """Return True if NumPy finds VNNI, or else None: it knows only the AVX-512 kind."""
    core = sys.modules.get("numpy._core._multiarray_umath")
    return getattr(core, "__cpu_features__", {}).get("AVX512VNNI") or None
