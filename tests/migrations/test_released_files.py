"""What users stored with a release opens whole, and makes the same model."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from helpers import sqnr
from released import cases
from released.cases import CALIBRATIONS, OPTIONS, PLANS, digests

from quantizer import Calibration, Form, Plan, QuantizerConfig, calibrate, quantize

QUIET = QuantizerConfig(progress=False)
FOLDERS = sorted(file.parent for file in Path(__file__).parents[1].glob("released/*/models.json"))
in_each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def each_file(suffix):
    files = [file for folder in FOLDERS for file in sorted(folder.glob(f"*.{suffix}"))]
    return pytest.mark.parametrize("file", files, ids=lambda f: f"{f.parent.name}-{f.stem}")


def made_from(file):
    return json.loads((file.parent / "models.json").read_text())[file.name]


@each_file("plan")
def test_a_plan_replays_to_the_same_model(file, tmp_path):
    make_model, feeds, _ = (PLANS | cases.SINCE_FORMAT_2)[file.stem]
    Plan.load(file).save(tmp_path / "saved again")
    for path in (file, tmp_path / "saved again"):
        model = quantize(make_model(), Plan.load(path)).model
        assert digests(model) == made_from(file)
    assert sqnr(make_model(), model, feeds) > 18


@in_each_folder
def test_the_plans_hold_every_form_and_repair(folder):
    plans = [Plan.load(folder / f"{name}.plan") for name in PLANS]
    layers = [op for plan in plans for op in plan.ops]
    released = {"static", "dynamic", "dynamic_row", "blockwise", "storage"}
    assert {op.form for op in layers if op.weights} == set(map(Form, released))
    arrays = {key for op in layers for key in op.arrays}
    assert arrays >= {"smoothing", "bias", "codes.B", "codes.W", "codes.R"}
    assert any(op.input for op in layers if op.form is Form.STATIC)
    assert any(plan.equalization for plan in plans)
    assert {r.name for plan in plans for r in plan.rewrites} == {"hard_swish", "twice"}


@pytest.mark.parametrize("name", cases.SPED_UP)
def test_the_plans_of_format_2_hold_every_speed_pass(name):
    plan = Plan.load(FOLDERS[1] / f"{name}.plan")
    assert {step.name for step in plan.steps if not step.refusal} >= set(name.split("+"))


@each_file("recording")
def test_a_recording_gives_each_model_its_calls(file):
    for make_model, feeds in cases.run_application().items():
        found, wanted = (calibrate(make_model(), QUIET, data) for data in (file, feeds))
        assert (found.batches, found.histograms) == (len(feeds), wanted.histograms)


@in_each_folder
@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_gives_the_same_scales(folder, name, tmp_path):
    make_model, feeds, options = PLANS[name]
    # Those releases made every product static, which now takes a rule.
    config = QuantizerConfig(progress=False, rules={"MatMul": {"A": "KL"}}, **options)
    file = folder / f"{name}.calibration"
    Calibration.load(file).save(tmp_path / "saved again")
    for path in (file, tmp_path / "saved again"):
        model = quantize(make_model(), config, Calibration.load(path)).model
        if name == "rewritten":  # its HardSigmoid has gained an integer form
            assert sqnr(make_model(), model, feeds) > 25
        else:
            assert digests(model) == made_from(file)
    merged = Calibration.load(file).merge(calibrate(make_model(), config, feeds))
    assert merged.batches == 2 * len(feeds)


@in_each_folder
@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_a_config_keeps_every_option(folder, suffix):
    later = {} if folder is FOLDERS[0] else cases.OPTIONS_SINCE_FORMAT_2
    with chdir(folder):
        loaded = QuantizerConfig.load(f"config.{suffix}", allow_libraries=True)
        assert loaded == QuantizerConfig(**OPTIONS, **later)
