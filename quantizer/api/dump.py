"""Writes the graph after a stage, if the config names a folder for that."""

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.atomic import save_model


def dump(model: ir.Model, stage: str, config: QuantizerConfig) -> None:
    if config.dump_dir is not None:
        save_model(model, config.dump_dir / f"{stage}.onnx")
