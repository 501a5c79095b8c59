"""What users stored with a release opens whole, and makes the same model."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from helpers import sqnr
from released.cases import CALIBRATIONS, OPTIONS, PLANS, digests

from quantizer import Calibration, Form, Plan, QuantizerConfig, calibrate, quantize

FOLDERS = sorted(file.parent for file in Path(__file__).parent.glob("released/*/models.json"))

pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def made_from(file):
    return json.loads((file.parent / "models.json").read_text())[file.name]


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_replays_to_the_same_model(folder, name, tmp_path):
    make_model, feeds, _ = PLANS[name]
    file = folder / f"{name}.plan"
    Plan.load(file).save(tmp_path / "saved again")
    for path in (file, tmp_path / "saved again"):
        model = quantize(make_model(), Plan.load(path)).model
        assert digests(model) == made_from(file)
    assert sqnr(make_model(), model, feeds) > 18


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


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_gives_the_same_scales(folder, name, tmp_path):
    make_model, feeds, options = PLANS[name]
    file, config = folder / f"{name}.calibration", QuantizerConfig(progress=False, **options)
    Calibration.load(file).save(tmp_path / "saved again")
    for path in (file, tmp_path / "saved again"):
        model = quantize(make_model(), config, Calibration.load(path)).model
        if name == "rewritten":  # its HardSigmoid has gained an integer form
            assert sqnr(make_model(), model, feeds) > 25
        else:
            assert digests(model) == made_from(file)
    merged = Calibration.load(file).merge(calibrate(make_model(), config, feeds))
    assert merged.batches == 2 * len(feeds)


@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_a_config_keeps_every_option(folder, suffix):
    with chdir(folder):
        assert QuantizerConfig.load(f"config.{suffix}") == QuantizerConfig(**OPTIONS)
