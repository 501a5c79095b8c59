"""Writes one release's files: PYTHONPATH=tests python -m released.write NEW_FOLDER"""

import json
import sys
import warnings
from contextlib import chdir
from pathlib import Path

from quantizer import QuantizerConfig, calibrate, quantize

from .cases import CALIBRATIONS, DOUBLE_NEG, OPTIONS, PLANS, digests


def write():
    made = {}
    Path("own.rules").write_text(DOUBLE_NEG)
    for name, (make_model, feeds, options) in PLANS.items():
        config = QuantizerConfig(timing=False, progress=False, **options)
        result = quantize(make_model(), config, feeds)
        result.plan.save(f"{name}.plan")
        made[f"{name}.plan"] = digests(result.model)
        if name in CALIBRATIONS:
            calibration = calibrate(make_model(), config, feeds)
            calibration.save(f"{name}.calibration")
            made[f"{name}.calibration"] = digests(quantize(make_model(), config, calibration).model)
    Path("own.rules").unlink()  # a plan must not need it
    for suffix in ("toml", "json"):
        QuantizerConfig(**OPTIONS).save(f"config.{suffix}")
    Path("models.json").write_text(json.dumps(made, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]), warnings.catch_warnings(action="ignore"):
        write()
