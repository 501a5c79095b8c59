"""The benchmark runner and its judge, on tiny workloads."""

import json
import os

import numpy as np
import onnx
import pytest
from helpers import build, normal, weights

from benchmarks import judge, run, scores
from benchmarks.workloads import Workload

LINEAR = "g (float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }"
W = weights(64, 64)
X = normal(8, 4, 64)
CLASSES = (X @ W).argmax(-1)


def write_workload(folder, labels=CLASSES):
    folder.mkdir(parents=True)
    onnx.save(build(LINEAR, w=W), folder / "model.onnx")
    np.savez(folder / "warmup.npz", x=normal(8, 4, 64, seed=1))
    np.savez(folder / "eval.npz", x=X, **({} if labels is None else {"__labels__": labels}))
    return Workload(folder)


def benchmark(folder, *options):
    out = folder / "rows.json"
    run.main([str(folder), *options, "--json", str(out), "--seconds", "0"])
    return json.loads(out.read_text())


def test_figures_of_a_file_with_a_known_error(tmp_path):
    referee = judge.Judge(write_workload(tmp_path / "tiny"))
    onnx.save(build(LINEAR, w=1.1 * W), tmp_path / "louder.onnx")
    onnx.save(build(LINEAR, w=-W), tmp_path / "negated.onnx")
    assert referee.accuracy(tmp_path / "louder.onnx") == pytest.approx((100, 100, 0, 100, 20))
    assert referee.accuracy(tmp_path / "negated.onnx")[:4] == (100, 0, 100, 0)
    assert referee.size(tmp_path / "louder.onnx") == 1


@pytest.mark.parametrize("labels", [None, normal(8, 4)])
def test_an_unknown_workload_without_classes_has_no_drop(tmp_path, labels):
    workload = write_workload(tmp_path / "tiny", labels)
    assert judge.Judge(workload).accuracy(workload.model) == (None, None, None, 100, np.inf)


def test_a_streaming_model_runs_on_its_own_state_and_restarts_at_zero(tmp_path):
    text = """g (float[1] x, float[1] s) => (float[1] y, float[1] t) {
        y = Add(x, s)
        t = Identity(y)
    }"""
    onnx.save(build(text), tmp_path / "sum.onnx")
    feeds = [{"x": np.float32([1]), "s": np.float32([stored])} for stored in (0, 9, 9, 0, 9)]
    outputs = judge.first_outputs(tmp_path / "sum.onnx", feeds, {"s": 1})
    assert np.ravel(outputs).tolist() == [1, 2, 3, 1, 2]


def test_scores_on_worked_examples():
    assert scores.top1([np.eye(3)], np.array([[0, 2, -1]])) == 50
    assert scores.roc_area([np.array([0.1, 0.5, 0.5, 0.9])], np.array([0, 0, 1, 1], bool)) == 87.5
    # The path reads 1, 1, 2 once blanks, repeats and the leading space (class 3) are dropped.
    path = np.eye(4)[[3, 1, 1, 0, 1, 2]]
    assert scores.character_accuracy([path], np.array([[1, 1, 2, 2, -1]])) == 75
    clean_and_noisy = np.array([[[1.0], [3.0]]])
    assert scores.mask_denoising([np.array([2 / 3])], clean_and_noisy) == pytest.approx(75)
    assert scores.spectrum_denoising([np.array([1.0, 1.0])], clean_and_noisy) == 75


def test_peers_get_a_row_each_and_leave_the_workload_alone(tmp_path, capsys):
    workload = write_workload(tmp_path / "tiny")
    rows = benchmark(tmp_path, "--tools", "ort-static", "ort-dynamic")
    assert [row["tool"] for row in rows] == ["ort-static", "ort-dynamic"]
    for row in rows:
        assert row["float_metric"] == 100
        assert row["size"] < 0.5
        assert {"sqnr_db", "speedup", "seconds", "peak_memory_gb", "cpu"} <= row.keys()
    table = capsys.readouterr().out
    assert "| tiny | ort-static | 100.00 |" in table
    assert "VNNI" in table
    assert len(list(workload.folder.iterdir())) == 3


def test_ours_is_timed_against_the_rival_of_a_known_workload(tmp_path):
    write_workload(tmp_path / "vit_base")
    (row,) = benchmark(tmp_path, "--tools", "ours-fast")
    assert row["sqnr_db"] > 20
    assert row["rival"] == "ort-dynamic"
    assert "rival_speedup" in row


def test_a_kept_file_is_reused_until_the_workload_changes(tmp_path):
    workload = write_workload(tmp_path / "tiny")

    def written_at():
        benchmark(tmp_path, "--tools", "ort-dynamic", "--keep", str(tmp_path / "kept"))
        return (tmp_path / "kept" / "tiny" / "ort-dynamic.onnx").stat().st_mtime_ns

    first = written_at()
    assert written_at() == first
    os.utime(workload.model, (0, 0))
    assert written_at() != first


def test_a_crash_is_a_row_and_the_run_goes_on(tmp_path, capsys):
    write_workload(tmp_path / "broken").model.write_text("not a model")
    write_workload(tmp_path / "sound")
    broken, sound = benchmark(tmp_path, "--tools", "ort-dynamic")
    assert broken["error"].startswith("crash: ")
    assert "error" not in sound
    assert "| broken | ort-dynamic | crash: " in capsys.readouterr().out


def test_an_unknown_workload_name_lists_the_known_ones(tmp_path, capsys):
    write_workload(tmp_path / "tiny")
    with pytest.raises(SystemExit):
        run.main([str(tmp_path), "tinny"])
    assert "choose from tiny" in capsys.readouterr().err
