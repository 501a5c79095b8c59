"""Prints how near each platform's results are to this machine's, and fails if one is far."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from quantizer.runtime.releases import RELEASES

from .files import write_files

HERE = Path(__file__).parent
ARM_CPUS = ("cortex-a53", "neoverse-n1", "max,sme=off", "max")
# Some kernels round the input their own way, or not at all. A wrong one is below 20 dB.
LEAST_DB = 33


def platforms(home):
    """Each one's name, command and environment."""
    arm, script = home / "arm", HERE / "run_files.py"
    for cpu in ARM_CPUS:
        qemu = [home / "qemu/usr/bin/qemu-aarch64", "-cpu", cpu, "-L", arm]
        env = {"PYTHONHOME": arm / "usr", "PYTHONPATH": home / "arm-site"}
        yield f"Arm {cpu}", [*qemu, arm / "usr/bin/python3.11", script], env
    yield "WebAssembly", ["node", HERE / "run_files.cjs"], {"NODE_PATH": home / "node_modules"}
    for release in RELEASES:
        yield release, [sys.executable, script], {"PYTHONPATH": home / f"onnxruntime-{release}"}


def decibels(want, path):
    error = np.square(np.fromfile(path, np.float32) - want.ravel(), dtype=float).sum()
    path.unlink()
    return min(10 * np.log10(np.square(want, dtype=float).sum() / (error or 1e-300)), 150)


def main(home, folder):
    files, failed = write_files(folder), False
    for platform, command, env in platforms(home):
        names = [
            name
            for name, (*_, report) in files.items()
            if platform not in RELEASES or report.to_dict()["oldest_onnxruntime"] <= platform
        ]
        shapes = json.dumps({str(folder / name): files[name][0] for name in names})
        subprocess.run(command, input=shapes, text=True, env=os.environ | env, check=True)
        found = {name: decibels(files[name][1], folder / f"{name}.output") for name in names}
        unlike = ", ".join(f"{name} {db:.0f} dB" for name, db in found.items() if not db >= 100)
        label = f"onnxruntime {platform}" if platform in RELEASES else platform
        print(f"{label}: {len(found)} files ran. Below 100 dB: {unlike or 'none'}", flush=True)
        failed |= not all(db >= LEAST_DB for db in found.values())
    print("Emulation shows numbers, never speed.")
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1]).absolute(), Path(scratch)))
