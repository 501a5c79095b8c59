"""`quantizer record` sees a command's calls, and the command behaves as it does alone."""

import os
import signal
import subprocess
import sys

import onnx
import pytest
from helpers import build, weights

from quantizer import QuantizerConfig, calibrate

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and a shell")

RECORD = [sys.executable, "-m", "quantizer", "record", "-o"]
APP = """
import atexit, multiprocessing, os, pickle, signal, subprocess, sys, threading, time
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
def call(i=0):
    session.run(None, {"x": numpy.full((1, 8), i + 1, "f")})
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build("g (float[n,8] x) => (float[n,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    onnx.save(model, "model.onnx")
    return tmp_path


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def recorded(file="calls"):
    return calibrate("model.onnx", QuantizerConfig(progress=False), file).batches


@pytest.mark.parametrize("start", [["app.py"], ["--", sys.executable, "-m", "app"]])
def test_the_program_sees_what_it_sees_alone(folder, monkeypatch, start):
    (folder / "own").mkdir()
    (folder / "own/sitecustomize.py").write_text("print('own hook')")
    paths = [str(folder / "own"), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    (folder / "app.py").write_text(f"""import sys
print(sys.argv[1:], sys.path, __name__, "numpy" in sys.modules){APP}
print(os.environ.get("OPENVINO_TELEMETRY_OPTOUT"))
class Result: pass
def late():
    time.sleep(0.2), call(1), print(len(pickle.dumps(Result())))
threading.Thread(target=late).start(), atexit.register(call, 2), call(), os.chdir("own")
sys.exit(7)""")
    arguments = ["-o", "--", "--json", "$HOME *"]
    alone = run(sys.executable, *(start[2:] or start), *arguments)
    done = run(*RECORD, "calls", *start, *arguments)
    assert (done.returncode, done.stdout) == (7, f"own hook\n{alone.stdout}")  # ours comes first
    assert "model.onnx (3 calls)" in done.stderr
    assert recorded() == 3


@pytest.mark.parametrize(
    ("ending", "code"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", 137), ("1 / 0", 1)]
)
def test_no_way_of_ending_loses_a_call(folder, ending, code):
    (folder / "app.py").write_text(f"{APP}call(0), call(1), {ending}")
    assert run(*RECORD, "calls", "app.py").returncode == code
    assert recorded() == 2


def test_child_processes_are_recorded(folder):
    (folder / "app.py").write_text(f"""{APP}
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            pool.map(call, range(5))""")
    done = run(*RECORD, "calls", "--", "sh", "-c", '"$0" app.py; echo done', sys.executable)
    assert (done.returncode, done.stdout, recorded()) == (0, "done\n", 10)


def test_a_child_with_an_environment_of_its_own_is_recorded(folder):
    (folder / "app.py").write_text(f"""{APP}call()
if not sys.argv[1:]:
    subprocess.run([sys.executable, "app.py", "child"], env={{"PYTHONPATH": "src"}}, check=True)""")
    done = run(*RECORD, "calls", "--", "env", "PYTHONPATH=lib", sys.executable, "app.py")
    assert (done.returncode, recorded()) == (0, 2)


def test_a_process_that_outlives_the_command_is_named(folder):
    (folder / "app.py").write_text(f"{APP}call()\nif not os.fork(): time.sleep(3)")
    assert "left processes running" in run(*RECORD, "calls", "app.py").stderr


@pytest.mark.parametrize("kill", [os.kill, getattr(os, "killpg", None)])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_program_gets_each_signal_once(folder, kill, number):
    (folder / "app.py").write_text(f"""{APP}
got = []
signal.signal({int(number)}, lambda *_: got.append(1))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.6), call(), sys.exit(40 + len(got))""")
    start = {"stdout": subprocess.PIPE, "start_new_session": True}
    start["preexec_fn"] = lambda: signal.signal(number, signal.SIG_DFL)  # a job may ignore it
    with subprocess.Popen([*RECORD, "calls", "app.py"], **start) as process:
        process.stdout.readline()
        kill(process.pid, number)
        assert process.wait(60) == 41
    assert recorded() == 1


@pytest.mark.parametrize("output", ["model.onnx", "app.py", "words.txt"])
def test_it_replaces_no_file_that_the_program_may_read(folder, output):
    (folder / "app.py").write_text(f"{APP}call(), print('ran')")
    (folder / "words.txt").write_text("some input")
    before, done = (folder / output).read_bytes(), run(*RECORD, output, "app.py")
    assert (done.returncode, done.stdout, (folder / output).read_bytes()) == (1, "", before)
    assert "would overwrite" in done.stderr


def test_a_file_that_the_program_writes_stays_and_so_does_the_recording(folder):
    (folder / "app.py").write_text(f"{APP}call(), open('result', 'w').write('mine')")
    done = run(*RECORD, "result", "app.py")
    (spare,) = folder.glob("result.*.recording")
    assert (done.returncode, (folder / "result").read_text(), recorded(spare)) == (1, "mine", 1)
    assert str(spare) in done.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([], "Name what to record"),
        (["--", "no-such-program"], "does not exist"),
        (["--", sys.executable, "-I", "-c", f"{APP}call()"], "drop -I"),
    ],
)
def test_a_command_that_cannot_be_recorded_is_an_error(folder, command, cause):
    done = run(*RECORD, "calls", *command)
    assert (done.returncode, (folder / "calls").exists()) == (1, False)
    assert cause in done.stderr
