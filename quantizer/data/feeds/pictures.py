"""Makes batches from a folder of pictures, in the size and layout that the model takes."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.errors import ConfigError, DataError
from ...core.graphs import Array, Feed
from ...core.paths import user_path
from .specs import InputSpec

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


class _Layout(NamedTuple):
    spec: InputSpec
    batch: int  # 0 without such an axis
    channels: int
    channels_first: bool
    size: tuple[int, int]  # width and height, as Pillow has them


@dataclass(frozen=True)
class ImageFolder:
    """What `image_folder` returns. A picture is read only when its batch is asked for."""

    path: Path
    files: Sequence[Path] = field(repr=False)
    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale: float | None
    channels: str
    size: tuple[int, ...] | None
    fit: str

    def count(self, specs: Sequence[InputSpec], batch_size: int | None) -> int:
        return math.ceil(len(self.files) / (self._layout(specs, batch_size).batch or 1))

    def batches(self, specs: Sequence[InputSpec], batch_size: int | None) -> Iterator[Feed]:
        """The first pictures fill up the last batch."""
        layout = self._layout(specs, batch_size)
        for start in range(0, len(self.files), layout.batch or 1):
            places = range(start, start + (layout.batch or 1))
            arrays = [self._array(self.files[i % len(self.files)], layout) for i in places]
            yield {layout.spec.name: np.stack(arrays) if layout.batch else arrays[0]}

    def _array(self, file: Path, layout: _Layout) -> Array:
        pixels = np.atleast_3d(_read(file, _MODES[layout.channels], layout.size, self.fit))
        if self.channels == "bgr" and layout.channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        is_float = layout.spec.dtype is None or layout.spec.dtype.is_floating_point()
        scale = self.scale or (1 / 255 if is_float else 1)
        values = ((pixels * scale - self.mean) / self.std).astype(np.float32)
        values = values if is_float else np.rint(values)
        return np.asarray(np.moveaxis(values, 2, 0) if layout.channels_first else values)

    def _layout(self, specs: Sequence[InputSpec], batch_size: int | None) -> _Layout:
        spec = _picture_input(specs)
        *batch, first, middle, last = spec.dims or ()
        channels_first = first in _MODES or last not in _MODES
        channels, *sides = (first, middle, last) if channels_first else (last, first, middle)
        channels = 3 if isinstance(channels, str) else channels
        if channels not in _MODES:
            raise DataError(
                f"The input {spec.name!r}, of shape {spec.shape_text}, has no axis of 1, 3 or 4 "
                "channels, so pictures do not fit it. Pass arrays."
            )
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise DataError(f"{name} has {len(values)} values. Give one, or {channels}.")
        size = self.size or [side for side in sides if isinstance(side, int)]
        if len(size) < 2:
            raise DataError(
                f"The input {spec.name!r}, of shape {spec.shape_text}, takes pictures of any size. "
                "Give the usual one: image_folder(..., size=(height, width)), or --size."
            )
        rows = 0 if not batch else batch[0] if isinstance(batch[0], int) else batch_size or 1
        return _Layout(spec, rows, channels, channels_first, (size[1], size[0]))


def image_folder(
    path: str | os.PathLike[str],
    *,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    scale: float | None = None,
    channels: Literal["rgb", "bgr"] = "rgb",
    size: int | Sequence[int] | None = None,
    fit: Literal["crop", "stretch", "pad"] = "crop",
) -> ImageFolder:
    """Batches from the pictures in a folder and below it, as `(pixel * scale - mean) / std`.

    Pixels run from 0 to 255. `scale` is by default 1 / 255 for a float input, and else 1. `mean`
    and `std` are in the order of `channels`. `size` is (height, width), if the model fixes none.
    """
    if find_spec("PIL") is None:
        raise DataError("Reading pictures needs Pillow. Run: pip install pillow")
    if str(channels).lower() not in ("rgb", "bgr") or fit not in ("crop", "stretch", "pad"):
        raise ConfigError("channels is 'rgb' or 'bgr', and fit is 'crop', 'stretch' or 'pad'.")
    folder = user_path(path).absolute()
    if not folder.is_dir():
        raise DataError(f"'{folder}' is no folder. Name one with JPEG or PNG files.")
    if not (files := list_pictures(folder)):
        raise DataError(f"The folder '{folder}' has no JPEG or PNG file.")
    sides = None if size is None else _numbers("size", size, above=0.99, most=2)
    return ImageFolder(
        folder,
        files,
        _numbers("mean", mean),
        _numbers("std", std, above=0),
        None if scale is None else _numbers("scale", scale, above=0, most=1)[0],
        channels.lower(),
        (int(sides[0]), int(sides[-1])) if sides else None,
        fit,
    )


def _numbers(name: str, given: Any, above: float = -math.inf, most: int = 4) -> tuple[float, ...]:
    try:
        values = tuple(np.ravel(np.asarray(given, float)).tolist())
    except (TypeError, ValueError):
        values = ()
    if not 0 < len(values) <= most or not all(above < value < math.inf for value in values):
        kind = "positive number" if above >= 0 else "number"
        more = f", or up to {most} of them" * (most > 1)
        raise ConfigError(f"{name} must be a {kind}{more}, not {given!r:.80}.")
    return values


def list_pictures(folder: Path) -> list[Path]:
    """Hidden files are the system's, such as the "._" twins that macOS leaves."""
    found = (file for file in folder.rglob("*") if file.suffix.lower() in _SUFFIXES)
    return sorted(
        file
        for file in found
        if file.is_file() and not any(part[0] == "." for part in file.relative_to(folder).parts)
    )


def _picture_input(specs: Sequence[InputSpec]) -> InputSpec:
    needed = [spec for spec in specs if not spec.is_optional]
    if len(needed) != 1 or len(needed[0].dims or ()) not in (3, 4):
        inputs = ", ".join(f"{spec.name!r} {spec.shape_text}" for spec in needed)
        raise DataError(
            f"Pictures feed a model with one input of three or four axes, but this one takes "
            f"{inputs}. Pass arrays, or record your own script."
        )
    return needed[0]


def _read(file: Path, mode: str, size: tuple[int, int], fit: str) -> Array:
    """As a viewer shows it: upright, and with white behind what is transparent."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as opened:
            picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read the picture '{file}': {error}. Remove it.") from error
    if picture.mode.startswith("I"):  # 16 bits, which `convert` would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture, smooth = picture.convert(mode), Image.Resampling.BILINEAR
    if fit == "stretch":
        return np.asarray(picture.resize(size, smooth))
    return np.asarray((ImageOps.fit if fit == "crop" else ImageOps.pad)(picture, size, smooth))
