"""Describes how a picture becomes an input's values, as far as the caller or a file states it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.errors import ConfigError

# The usual normalizations, to show where none is stated.
_CHOICES: dict[str, dict[str, Any]] = {
    "ImageNet (torchvision, timm)": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "-1 to 1 (ViT, Inception)": {"mean": (0.5,), "std": (0.5,)},
    "0 to 1 (YOLO)": {"mean": (0,), "std": (1,)},
    "0 to 255": {"scale": (1,)},
}


@dataclass(frozen=True)
class Preparation:
    """A preparation holds the preprocessing settings of pictures.

    A setting that nobody stated is None. `share` is how much of each side a centre crop keeps.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    scale: float | None = None
    channels: str | None = None
    size: tuple[int, int] | None = None
    fit: str | None = None
    share: float = 1.0

    @property
    def lacks_normalization(self) -> bool:
        return (self.mean, self.std, self.scale) == (None, None, None)

    @property
    def missing(self) -> str:
        """Return what would have to be guessed of a float input's values, or ""."""
        if self.scale is not None:
            return ""
        if self.lacks_normalization:
            return "no normalization is given"
        if self.mean is None or self.std is None:
            return "mean is given without std" if self.mean else "std is given without mean"
        if max(map(abs, (*self.mean, *self.std))) > 1:
            return "a mean or std above 1 needs scale too, which is 1 if they are in pixels"
        return ""

    def in_order(self, channels: str) -> "Preparation":
        """Return the preparation for that order of the channels, which `mean` and `std` follow."""
        if channels == (self.channels or "rgb"):
            return replace(self, channels=channels)
        mean, std = (each and (*each[2::-1], *each[3:]) for each in (self.mean, self.std))
        return replace(self, mean=mean, std=std, channels=channels)


def make_preparation(share: float = 1.0, **given: Any) -> Preparation:
    """Check the given settings, and store each in its type."""
    channels, fit = given.get("channels"), given.get("fit")
    channels = None if channels is None else str(channels).lower()
    if channels not in (None, "rgb", "bgr") or fit not in (None, "crop", "stretch", "pad"):
        raise ConfigError("channels is 'rgb' or 'bgr', and fit is 'crop', 'stretch' or 'pad'.")
    sides, scales = _numbers("size", given, 0.99, most=2), _numbers("scale", given, 0, most=1)
    mean, std = _numbers("mean", given), _numbers("std", given, above=0)
    size = (int(sides[0]), int(sides[-1])) if sides else None
    return Preparation(mean, std, scales[0] if scales else None, channels, size, fit, share)


def _numbers(
    name: str, settings: dict[str, Any], above: float = -math.inf, most: int = 4
) -> tuple[float, ...] | None:
    if (given := settings.get(name)) is None:
        return None
    try:
        values = tuple(np.ravel(np.asarray(given, float)).tolist())
    except (TypeError, ValueError):
        values = ()
    if not 0 < len(values) <= most or not all(above < value < math.inf for value in values):
        kind = "positive number" if above >= 0 else "number"
        more = f", or up to {most} of them" * (most > 1)
        raise ConfigError(f"{name} must be a {kind}{more}, not {given!r:.80}.")
    return values


def common_choices(as_flags: bool) -> str:
    """Return the usual normalizations, as flags of the command or as calls of `image_folder`."""

    def spelled(choice: dict[str, Any]) -> str:
        if as_flags:
            return " ".join(f"--{name} {' '.join(map(str, v))}" for name, v in choice.items())
        arguments = (f"{name}={v if len(v) > 1 else v[0]}" for name, v in choice.items())
        return f"image_folder(path, {', '.join(arguments)})"

    return "; ".join(f"for {name}, {spelled(choice)}" for name, choice in _CHOICES.items())
