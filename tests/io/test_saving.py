"""Saving is atomic, and wrong arguments get a clear error."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from helpers import batches, build, untimed, weights

from quantizer import (
    ConfigError,
    DataError,
    Plan,
    QuantizerConfig,
    QuantizerError,
    calibrate,
    quantize,
)
from quantizer.io import atomic

MODEL = build("g (float[4,16] x) => (float[4,8] y) { y = MatMul(x, w) }", w=weights(16, 8))
DATA = batches(4, 16, count=2)
CONFIG = QuantizerConfig(effort="fast", progress=False)


@pytest.fixture(scope="module", params=["model", "plan"])
def save(request):
    result = quantize(MODEL, CONFIG, DATA)
    return result.save if request.param == "model" else result.plan.save


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize(
    ("fault", "seen"),
    [(OSError(28, "No space left"), QuantizerError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failure_leaves_the_earlier_file_alone(save, tmp_path, monkeypatch, step, fault, seen):
    def fail(*arguments):
        raise fault

    file = tmp_path / "out"
    file.write_bytes(b"earlier")
    with monkeypatch.context() as patch, pytest.raises(seen):
        patch.setattr(os, step, fail)
        save(file)
    assert file.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [file]


def test_makes_folders_and_replaces_without_leftovers(save, tmp_path):
    file = tmp_path / "new" / "out"
    save(str(file))
    saved = file.read_bytes()
    file.write_bytes(saved * 2)
    save(file)
    assert file.read_bytes() == saved
    assert list(file.parent.iterdir()) == [file]


def test_path_that_names_no_file(save, tmp_path):
    for path in (tmp_path, f"{tmp_path}/new/", f"{tmp_path}/a\0b", "", None, 3):
        with pytest.raises(QuantizerError, match="Name a file"):
            save(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("data", [None, [], iter(())])
def test_no_batches(data):
    with pytest.raises(DataError, match="batches"):
        quantize(MODEL, CONFIG, data)


@pytest.mark.parametrize(
    "config", [{}, {"effort": "fast"}, [], DATA, DATA[0]["x"], "config.toml", QuantizerConfig]
)
def test_something_else_in_place_of_the_config(config):
    with pytest.raises(ConfigError, match="must be a QuantizerConfig"):
        quantize(MODEL, config, DATA)


@pytest.mark.parametrize(
    ("model", "data"), [(None, DATA), (CONFIG, DATA), (DATA, DATA), (MODEL, 3), (MODEL, CONFIG)]
)
def test_something_else_in_place_of_the_model_or_data(model, data):
    with pytest.raises(QuantizerError):
        quantize(model, CONFIG, data)


@pytest.mark.parametrize("kind", ["model", "plan"])
def test_a_file_and_its_side_file_are_whole_wherever_saving_stops(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "MOST_PROTO_BYTES", 0)
    text, file = "g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", tmp_path / "out"
    models = [build(text, w=weights(64, 64, seed=seed)) for seed in (0, 1)]
    config, feeds = QuantizerConfig(timing=False, progress=False), batches(64, 64)
    results = [quantize(model, config, feeds) for model in models]
    save = [result.save if kind == "model" else result.plan.save for result in results]

    def saved():
        """Which of the two the file holds."""
        if kind == "plan":
            plan = Plan.load(file)
            return [result.plan.fingerprint for result in results].index(plan.fingerprint)
        got = ort.InferenceSession(file).run(None, feeds[0])[0].tolist()
        return [result.session().run(None, feeds[0])[0].tolist() for result in results].index(got)

    def replace(source, target, real=os.replace):
        seen.append(saved())  # as if the process were killed here
        real(source, target)

    save[0](file)
    seen, files = [], set(tmp_path.iterdir())
    monkeypatch.setattr(os, "replace", replace)
    save[1](file)
    assert (seen[0], saved()) == (0, 1)
    assert len(files) == (2 if kind == "model" else 1)
    assert set(tmp_path.iterdir()) == files


WIDE = build("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=weights(64, 64))


@pytest.fixture(scope="module")
def tuned():
    return untimed(WIDE, batches(64, 64))


@pytest.mark.parametrize("earlier", [False, True])
def test_a_side_file_replaces_no_file_of_the_users(tuned, tmp_path, monkeypatch, earlier):
    monkeypatch.setattr(atomic, "MOST_PROTO_BYTES", 0)
    (side := tmp_path / "run.data").write_text("mine")
    if earlier:
        onnx.save(WIDE, tmp_path / "run")
    with pytest.raises(QuantizerError, match=r"run\.data"):
        tuned.save(tmp_path / "run")
    assert side.read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 1 + earlier


def test_no_save_replaces_what_its_run_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.ModelProto.FromString(WIDE.SerializeToString())
    onnx.save(model, "1-prepared.onnx", save_as_external_data=True, location="q.data")
    np.save("x.npy", batches(64, 64)[0]["x"])
    Path("preprocessor_config.json").write_text("{}")
    Path("link").symlink_to("x.npy")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result, calibration = (run("1-prepared.onnx", CONFIG, "x.npy") for run in (quantize, calibrate))
    with pytest.raises(QuantizerError, match="overwrite the input"):
        quantize("1-prepared.onnx", CONFIG, "x.npy", dump_dir=".")
    monkeypatch.chdir(tmp_path.parent)
    for saver in (result, result.plan, result.report, calibration):
        for file in before:
            with pytest.raises(QuantizerError, match="overwrite the input"):
                saver.save(file)
    monkeypatch.setattr(atomic, "MOST_PROTO_BYTES", 0)
    with pytest.raises(QuantizerError, match="overwrite the input"):
        result.save(tmp_path / "q")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
