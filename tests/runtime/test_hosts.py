"""The processes that the library finds itself in: without a console, stopped, or a worker."""

import io
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import batches, build, normal, untimed, weights

from quantizer import (
    Calibration,
    ConfigError,
    ModelError,
    Plan,
    QuantizerConfig,
    calibrate,
    cli,
    compare,
    quantize,
)

MODEL = build(
    "g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, weight) }", weight=weights(64, 64)
)
FEEDS = batches(32, 64)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.save("x.npy", normal(8, 32, 64))
    return ["quantize", "m.onnx", "--warmup", "x.npy", "-o", "q.onnx", "--set", "timing=false"]


@pytest.mark.parametrize("state", ["closed", "absent"])
def test_it_works_without_standard_streams(command, state):
    stream = io.StringIO()
    stream.close()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, stream if state == "closed" else None)
        codes = [cli.main(command), cli.main(["ops", "missing.onnx"])]
        found = compare("m.onnx", "q.onnx", "x.npy")
    assert (codes, found.batches) == ([0, 1], 8)


@posix_only
def test_sigterm_leaves_no_temporary_folder(command, tmp_path):
    (tmp_path / "temp").mkdir()
    script = (
        "import os, signal, sys; from quantizer import cli\n"
        "from quantizer.runtime import profiling\n"
        "profiling.run = lambda *_: os.kill(os.getpid(), signal.SIGTERM)\n"
        "sys.exit(cli.main())"
    )
    env = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    ended = subprocess.run([sys.executable, "-c", script, *command], env=env)
    assert ended.returncode == 128 + signal.SIGTERM
    assert {path.name for path in tmp_path.rglob("*")} == {"m.onnx", "x.npy", "temp"}


@posix_only
def test_saved_files_get_the_usual_permissions(tmp_path, monkeypatch):
    monkeypatch.setattr("quantizer.io.atomic.MOST_PROTO_BYTES", 0)
    result = untimed(MODEL, FEEDS)
    (tmp_path / "usual").touch()
    result.save(tmp_path / "q.onnx")
    result.plan.save(tmp_path / "plan")
    assert len(list(tmp_path.iterdir())) == 4
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_a_tilde_works_in_every_path(command, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    result = untimed("~/m.onnx", "~/x.npy")
    result.save("~/q.onnx")
    result.plan.save("~/plan")
    calibrate("~/m.onnx", None, ["~/x.npy"]).save("~/calibration")
    assert Calibration.load("~/calibration").batches == 8
    assert quantize("~/m.onnx", Plan.load("~/plan")).model == result.model
    assert onnx.load("q.onnx").graph.node == result.model.graph.node
    assert not (tmp_path / "~").exists()


def test_a_name_that_is_no_text_and_absurd_threads_get_our_errors():
    with pytest.raises(ModelError, match="not UTF-8"):
        quantize(MODEL.SerializeToString().replace(b"weight", b"w\xe9ight"), None, FEEDS)
    with pytest.raises(ConfigError, match="at most 1024"):
        QuantizerConfig(threads=2**32)
    with pytest.raises(ConfigError, match="at most 1024"):
        compare(MODEL, MODEL, FEEDS, threads=2**32)


def test_a_result_survives_pickling():
    result = untimed(MODEL, iter(FEEDS), metric=lambda session: 1.0, max_drop=1)
    back = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(result))))
    assert (back.model, back.scales, repr(back)) == (result.model, result.scales, repr(result))
    assert (back.report.to_dict(), back.report.html) == (
        result.report.to_dict(),
        result.report.html,
    )
    assert quantize(MODEL, back.plan).model == result.model
    assert back.session().run(None, FEEDS[0])[0].shape == (32, 64)
    assert compare(MODEL, back, FEEDS, progress=False).outputs["y"].sqnr_db > 30


@pytest.mark.parametrize(("form", "release"), [("static", "1.17"), ("blockwise", "1.22")])
def test_the_report_names_the_oldest_runtime(form, release):
    report = untimed(MODEL, FEEDS, overrides={0: {"form": form}}).report
    assert f"onnxruntime {release} or newer" in str(report)
    assert ("WebAssembly" in str(report)) == (form == "blockwise")
