import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, normal, weights

from quantizer import ConfigError, QuantizerConfig
from quantizer.api import commands
from quantizer.api import comparing as measuring
from quantizer.cli import main

ROOT = Path(__file__).parents[2]
QUANTIZE = "quantize m.onnx --warmup data --config c.toml --quiet"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(measuring, "_TIMING_SECONDS", 0)
    text = "g (float[N,64] x) => (float[N,64] y) { [fc] y = MatMul(x, w) }"
    model = build(text, w=weights(64, 64))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.data")
    Path("data").mkdir()
    np.savez("data/a.npz", x=normal(4, 8, 64), labels=np.zeros((4, 8), int))
    Path("c.toml").write_text('effort = "fast"')


@pytest.fixture
def cli(capsys):
    def call(line):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(commands, "quantize", lambda *_: pytest.fail("the work began"))


def test_quantize_replay_and_compare(cli):
    code, out, err = cli(f"{QUANTIZE} -o new/q.onnx --report r.html --save-plan p.json")
    assert (code, err) == (0, "")
    assert "new/q.onnx" in out
    assert "<html" in Path("r.html").read_text("utf-8")
    _, out, _ = cli("quantize m.onnx --plan p.json -o again.onnx --json")
    assert json.loads(out)["files"] == {"model": "again.onnx"}
    assert Path("again.onnx").read_bytes() == Path("new/q.onnx").read_bytes()
    _, out, err = cli("compare m.onnx again.onnx --data data --json --threads 2")
    assert (json.loads(out)["accuracy"]["count"], json.loads(out)["threads"]) == (32, 2)
    assert "compare" in err
    assert "Top-1" in cli("compare m.onnx again.onnx --data data/a.npz")[1]
    assert "overwrite" in cli("quantize m.onnx --plan p.json -o p.json")[2]


def test_a_warning_is_one_line(cli):
    code, out, err = cli(f"{QUANTIZE} -o q.onnx --set min_sqnr_db=150 --json")
    assert (code, err.count("\n")) == (0, 1)
    assert err.startswith("quantizer: warning: ")
    assert json.loads(out)


def test_listings(cli):
    assert cli("ops m.onnx")[1].splitlines()[1].split() == ["0", "MatMul", "yes", "fc"]
    assert json.loads(cli("ops m.onnx --json")[1])["ops"][0]["name"] == "fc"
    options = {option["name"]: option for option in json.loads(cli("options --json")[1])["options"]}
    assert options["effort"]["default"] == "balanced"
    assert all(name in cli("options")[1] for name in options)
    assert cli("--version")[1].startswith("quantizer ")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("quantize m.onnx", "-o"),
        ("quantize m.onnx -o q.onnx --set effort=fast", "--warmup"),
        ("quantize none.onnx --warmup data -o q.onnx", "does not exist"),
        ("quantize c.toml --warmup data -o q.onnx", "not an ONNX model"),
        ("quantize m.onnx --warmup none.npz -o q.onnx", "does not exist"),
        ("quantize m.onnx --plan c.toml -o q.onnx", "plan"),
        (f"{QUANTIZE} -o q.onnx --set efort=fast", "effort"),
        (f"{QUANTIZE} -o q.onnx --plan p.json", "--plan"),
        ("compare m.onnx m.onnx --data c.toml --quiet", "not an .npy"),
        ("compare m.onnx m.onnx --data data --threads 0", "threads"),
        ("ops data", "folder"),
    ],
)
def test_a_mistake_is_one_line(cli, line, cause):
    code, out, err = cli(line)
    assert code in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not Path("q.onnx").exists()


@pytest.mark.parametrize("flag", ["-o", "-o q.onnx --report", "-o q.onnx --save-plan"])
@pytest.mark.parametrize(
    "path", ["m.onnx", "weights.data", "data/a.npz", "c.toml", "data/../m.onnx", "soft", "hard"]
)
def test_never_overwrites_an_input(cli, no_work, flag, path):
    Path("soft").symlink_to("m.onnx")
    Path("hard").hardlink_to("m.onnx")
    assert "overwrite" in cli(f"{QUANTIZE} {flag} {path}")[2]


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("-o weights", "overwrite"),
        ("-o q.onnx --save-plan data/a.npz", "overwrite"),
        ("-o q.onnx --report ./q.onnx", "same place"),
        ("-o q --report q/r.html", "same place"),
        ("-o data", "Cannot write"),
        ("-o new/", "Cannot write"),
        ("-o q.onnx --report c.toml/r.html", "Cannot write"),
    ],
)
def test_bad_outputs_are_found_before_the_work(cli, no_work, outputs, cause):
    assert cause in cli(f"{QUANTIZE} {outputs}")[2]


def test_a_dump_cannot_replace_the_model(cli, no_work):
    Path("m.onnx").rename("1-prepared.onnx")
    assert "overwrite" in cli("quantize 1-prepared.onnx -o q.onnx --set dump_dir=.")[2]


def test_ctrl_c_is_quiet(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "quantize", interrupt)
    assert cli(f"{QUANTIZE} -o q.onnx") == (130, "", "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "quantizer", "options"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.toml", 'custom_op_libraries = ["ops.so"]'),
        ("n.json", '{"Custom-Op-Libraries": "ops.so"}'),
    ],
)
def test_a_config_file_alone_loads_no_native_code(cli, name, text):
    Path(name).write_text(text)
    line = f"quantize m.onnx --warmup data -o q.onnx --quiet --config {name}"
    assert "--allow-libraries" in cli(line)[2]
    assert "onnxruntime cannot load" in cli(f"{line} --allow-libraries")[2]
    with pytest.raises(ConfigError, match=r"ops\.so.*allow_libraries=True"):
        QuantizerConfig.load(name)
