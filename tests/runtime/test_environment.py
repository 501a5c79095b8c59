"""Our own processes send no telemetry and keep to a CPU quota; the caller's stays as it is."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from quantizer.core import cpu_quota
from quantizer.core.environment import own_settings
from quantizer.runtime import workers
from quantizer.runtime.sessions import core_count

NAMES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
# It ends just before onnxruntime would load, so that nothing is ever sent.
WATCHING = f"""
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(*map(os.environ.get, {NAMES}), flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""


@pytest.fixture
def unset(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("program", "given", "seen"),
    [
        ("from quantizer.cli import main; main(['options'])", {}, "1 1"),
        ("from quantizer.cli import main; main(['options'])", {NAMES[0]: "0"}, "0 1"),
        ("from quantizer import quantize", {}, "None None"),
    ],
)
def test_the_command_turns_telemetry_off_and_the_library_does_not(unset, program, given, seen):
    command, root = [sys.executable, "-c", WATCHING + program], Path(__file__).parents[2]
    shown = subprocess.check_output(command, env=os.environ | given, cwd=root, text=True)
    assert shown.strip() == seen


def test_a_worker_process_turns_it_off_and_the_caller_does_not(unset):
    job = partial(partial, os.getenv)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert dict(workers.run_on(pool, job, NAMES)) == dict.fromkeys(NAMES, "1")
    pickle.loads(pickle.dumps(workers._Key("as Dask tries its tasks")))
    with ThreadPoolExecutor(1) as pool:
        assert dict(workers.run_on(pool, job, NAMES)) == dict.fromkeys(NAMES)


V1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "10000 100000", "pod/app/cpu.max": "400000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1f", V1 | {"cpu/cpu.cfs_quota_us": "300000"}, 3),
        ("3:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 16),
        ("something else", {}, 16),
    ],
)
def test_threads_keep_to_the_quota(tmp_path, monkeypatch, request, group, files, cores):
    for name, text in {"groups": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpu_quota, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(cpu_quota, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu_quota.cpu_quota.cache_clear()
    request.addfinalizer(cpu_quota.cpu_quota.cache_clear)
    assert core_count() == cores
    assert own_settings().get("OMP_NUM_THREADS", "16") == str(cores)
