"""Turns a nearest Resize by whole factors into Gathers of whole pixels, with the channels last.

Integer Convs keep the channels last, and there the runtime's Resize copies value by value.
"""

from itertools import product

import numpy as np

from .site import Edit, Site
from .speed_pass import SpeedPass

# The pairs of coordinates and rounding in which each pixel is simply repeated.
_REPEATING = {
    ("asymmetric", "floor"),
    *product(("half_pixel", "pytorch_half_pixel"), ("round_prefer_floor", "round_prefer_ceil")),
}


def _repeat_pixels(site: Site) -> Edit | None:
    get = site.node.attributes.get_string
    coordinates = get("coordinate_transformation_mode", "half_pixel")
    repeats = (coordinates, get("nearest_mode", "round_prefer_floor")) in _REPEATING
    if get("mode", "nearest") != "nearest" or not repeats or "axes" in site.node.attributes:
        return None
    before, after, scales = site.input_dims(), site.output_dims(), site.constant_input(2)
    if len(before) != 4 or len(after) != 4 or before[2:] == after[2:]:
        return None
    if before[:2] != after[:2] and (scales is None or scales[:2].tolist() != [1, 1]):
        return None
    if scales is not None and scales.size == 4 and (scales % 1).any():
        return None
    pairs = zip(before[2:], after[2:], strict=True)
    sizes = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    if len(sizes) < 2 or any(not a or b % a for a, b in sizes):
        return None

    def make() -> None:
        x = site.op("Transpose", site.input(0), perm=[0, 2, 3, 1])
        for axis, (size, grown) in ((2, sizes[1]), (1, sizes[0])):
            x = site.op("Gather", x, np.arange(grown, dtype=np.int32) // (grown // size), axis=axis)
        site.replace_by(site.op("Transpose", x, perm=[0, 3, 1, 2]))

    return Edit([site.node], make)


UPSAMPLING = SpeedPass(
    "upsampling", "Nearest Resizes as copies of whole pixels", {"Resize": [_repeat_pixels]}
)
