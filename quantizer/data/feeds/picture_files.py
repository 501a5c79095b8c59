"""Finds the pictures in a folder, and decodes each as a viewer shows it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import DataError
from .npy import SUFFIXES as ARRAY_SUFFIXES

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Pillow knows these, but cannot decode them itself. For EPS it would run the file as a program.
_UNREAD_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_USUAL_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def list_pictures(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the pictures in and below a folder, known by name or content, and the other files."""
    pictures, others, suffixes = list[Path](), list[Path](), _suffixes()
    for path in sorted(_walk(folder, folder.resolve(), set())):
        is_file = os.path.isfile(path)  # noqa: PTH113  # which never raises
        is_picture = is_file and (path.suffix.lower() in suffixes or _holds_picture(path))
        (pictures if is_picture else others).append(path)
    return pictures, others


def _walk(folder: Path, top: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder, through links too, less hidden ones."""
    real = folder.resolve()
    if real in seen:
        return
    seen.add(real)
    try:
        # A link to a folder above would bring in all that lies beside ours.
        paths = [] if real in top.parents else sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    for path in (path for path in paths if not path.name.startswith(".")):
        yield from _walk(path, top, seen) if os.path.isdir(path) else [path]  # noqa: PTH112


def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name not in _UNREAD_FORMATS]


def _suffixes() -> set[str]:
    """Return the suffixes of picture files; without Pillow, the most common ones."""
    if find_spec("PIL") is None:
        return set(_USUAL_SUFFIXES)
    from PIL import Image

    formats = {*_formats(), "MPO"}  # which the reader of JPEG opens
    return {suffix for suffix, name in Image.registered_extensions().items() if name in formats}


def _holds_picture(file: Path) -> bool:
    if file.suffix.lower() in ARRAY_SUFFIXES or find_spec("PIL") is None:
        return False
    from PIL import Image

    # A format without a signature would claim other files too.
    signed = [name for name in _formats() if Image.OPEN[name][1]]
    with suppress(Exception), Image.open(file, formats=signed):
        return True
    return False


def read_picture(file: Path, mode: str) -> "Picture":
    """Decode a picture's first frame: upright, in 8 bits, on a white background."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file, formats=_formats()) as opened:
            opened.load()  # which turns a TIFF, and drops its tag
            with suppress(Exception):  # an odd tag fails only when written back, after the turn
                ImageOps.exif_transpose(opened, in_place=True)
            picture = _with_8_bits(opened, opened.format)
            if picture.has_transparency_data and mode != "RGBA":
                white = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(white, picture.convert("RGBA"))
            # LAB converts to nothing but RGB.
            return (picture.convert("RGB") if picture.mode == "LAB" else picture).convert(mode)
    except MemoryError:
        raise
    except Exception as error:  # the decoders' errors share no base class
        raise DataError(f"Cannot read the picture '{file}': {error}. Remove it.") from error


def _with_8_bits(picture: "Picture", file_format: str | None) -> "Picture":
    """Scale deeper pixels down to 8 bits, where `convert` would clip them."""
    from PIL import Image

    if not picture.mode.startswith(("I", "F")):
        return picture
    pixels = np.nan_to_num(np.asarray(picture, float), posinf=0).clip(0)
    if picture.mode.startswith("I;16") or (picture.mode == "I" and file_format in ("PNG", "PPM")):
        white = 65535
    else:  # 32 bits state no white, so it is the first usual one that holds all pixels
        white = next(each for each in (1, 255, 65535, pixels.max()) if each >= pixels.max())
    return Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))
