"""The manual's code runs, its links lead somewhere, and its option table is the code's."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, normal, sqnr, weights
from PIL import Image

from docs import option_table
from quantizer import QuantizerConfig, quantize

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A working folder with the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    model = build(
        """tiny (float[N,8,6,6] x) => (float[N,10] y) {
            [stem] c = Conv (x, w)
            r = Relu (c)
            f = Flatten (r)
            [fc] y = Gemm (f, m)
        }""",
        w=weights(16, 8, 3, 3),
        m=weights(256, 10),
    )
    onnx.save(model, "model.onnx")
    np.savez("warmup.npz", x=normal(8, 4, 8, 6, 6))
    np.savez("eval.npz", x=normal(4, 4, 8, 6, 6))
    return model


def code(page, language):
    found = [text for kind, text in FENCED.findall(page.read_text("utf-8")) if kind == language]
    assert found
    return "\n".join(found)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    """(file, anchor) for each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if ":" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_code_makes_a_smaller_faithful_model_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N,3,8,8] x) => (float[N,64,4,4] y) { y = Conv(x, w) }"
    onnx.save(model := build(text, w=weights(64, 3, 5, 5)), "model.onnx")
    Path("pictures").mkdir()
    for i, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype="u1")
    ):
        Image.fromarray(pixels).save(f"pictures/{i}.png")
    exec(code(README, "python"), {})
    quantized = onnx.load("model.int8.onnx")
    assert quantized.ByteSize() < model.ByteSize() / 2
    assert sqnr(model, quantized, [{"x": np.tanh(normal(4, 3, 8, 8))}]) > 20
    assert Path("report.html").stat().st_size


@pytest.mark.parametrize("name", ["configuration", "deployment", "recurrent-models"])
def test_a_page_s_code_runs(model, name):
    exec(code(ROOT / "docs" / f"{name}.md", "python"), {})


def test_the_example_config_file_works(model):
    Path("config.toml").write_text(code(option_table.PAGE, "toml"), "utf-8")
    result = quantize(model, QuantizerConfig.load("config.toml"))
    forms = {op.name: op.form for op in result.plan.ops}
    assert (forms["stem"], forms["fc"]) == ("storage", "float")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_option_table_is_current():
    page = option_table.PAGE.read_text("utf-8")
    assert page == option_table.current_page(), "Run: python -m docs.option_table"
    assert all(f"| `{option.name}` |" in page for option in QuantizerConfig.options())
