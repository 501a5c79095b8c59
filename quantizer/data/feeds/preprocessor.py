"""Reads how pictures are prepared from a Hugging Face `preprocessor_config.json`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import ConfigError, DataError
from ...io.text import read_text
from .preparation import Preparation, make_preparation

PREPROCESSOR_FILE = "preprocessor_config.json"
_MOST_BYTES = 16 << 20
_FAULTS = (ConfigError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError)


def read_preprocessor(file: Path) -> Preparation:
    """Return the preprocessing that the file states, without its Python class's defaults."""
    try:
        table = json.loads(read_text(file, _MOST_BYTES))
        table = {key: value for key, value in table.items() if value is not None}
        is_flipped = table.get("do_flip_channel_order", table.get("do_flip_channels"))
        stated = make_preparation(**_normalization(table), **_geometry(table))
        return stated.in_order("bgr" if is_flipped else "rgb")
    except _FAULTS as error:
        raise DataError(
            f"Cannot use '{file}': {str(error).rstrip('.')}. Correct it, or give the pictures' "
            "normalization and size yourself."
        ) from error


def _normalization(table: dict[str, Any]) -> dict[str, Any]:
    mean, std = table.get("image_mean"), table.get("image_std")
    scale = table.get("rescale_factor", 1 / 255 if "do_rescale" in table else None)
    scale = scale if _flag(table, "do_rescale", True) else 1
    if not _flag(table, "do_normalize", mean is not None or std is not None):
        if scale is None and "do_normalize" not in table:
            return {}
        mean, std = 0, 1
    elif mean is None or std is None:
        return {}
    mean, std = np.asarray(mean, float), np.asarray(std, float)
    # EfficientNet's: the one subtracts 1 after scaling, and the other divides by std twice.
    mean = mean + _flag(table, "rescale_offset", False)
    std = std**2 if _flag(table, "include_top", False) else std
    return {"mean": _short(mean), "std": _short(std), "scale": scale}


def _short(values: Any) -> Any:
    """Shorten equal values to one, which also fits a model of one channel."""
    return values.flat[0] if len(np.unique(values)) == 1 else values.tolist()


def _geometry(table: dict[str, Any]) -> dict[str, Any]:
    size = table.get("size") if _flag(table, "do_resize", True) else None
    crop = table.get("crop_size") if _flag(table, "do_center_crop", True) else None
    sides, cropped = _sides(size), _sides(crop)
    if cropped:
        share = min(min(cropped) / min(sides or cropped), 1)
        return {"size": cropped, "fit": "crop", "share": share}
    if not sides:
        return {}
    keeps_aspect = "crop_pct" in table or (isinstance(size, dict) and "height" not in size)
    return {"size": sides, "fit": "crop" if keeps_aspect else "stretch"}


def _sides(size: Any) -> Any:
    """Return the height and the width, which are a square's if only the shortest edge is fixed."""
    if isinstance(size, dict):
        both = [size.get("height"), size.get("width")]
        size = both if all(both) else size.get("shortest_edge")
    return [size, size] if isinstance(size, int | float) else size


def _flag(table: dict[str, Any], key: str, default: bool) -> bool:
    if (value := table.get(key, default)) not in (True, False):
        raise ValueError(f"{key} must be true or false")
    return bool(value)
