"""Writes the graph after a stage, if the config names a folder for that."""

from pathlib import Path

import onnx_ir as ir

from ..config import QuantizerConfig
from ..io.atomic import save_model

_STAGES = ("1-prepared", "2-rewritten", "3-quantized")


def dump_files(config: QuantizerConfig) -> list[Path]:
    """The files that `dump` may write."""
    folder = config.dump_dir
    return [] if folder is None else [folder / f"{stage}.onnx" for stage in _STAGES]


def dump(model: ir.Model, stage: str, config: QuantizerConfig) -> None:
    if config.dump_dir is not None:
        save_model(model, config.dump_dir / f"{stage}.onnx")
