"""Turns a nearest Resize by whole factors into Gathers of whole pixels, with the channels last.

Integer Convs keep the channels last, and there the runtime's Resize copies value by value.
"""

from itertools import product

import numpy as np

from .site import Edit, Site, require, required
from .speed_pass import SpeedPass

# The pairs of coordinates and rounding in which each pixel is simply repeated.
_REPEATING = {
    ("asymmetric", "floor"),
    *product(("half_pixel", "pytorch_half_pixel"), ("round_prefer_floor", "round_prefer_ceil")),
}


def _repeat_pixels(site: Site) -> Edit:
    get = site.node.attributes.get_string
    require(get("mode", "nearest") == "nearest" and "axes" not in site.node.attributes)
    coordinates = get("coordinate_transformation_mode", "half_pixel")
    require((coordinates, get("nearest_mode", "round_prefer_floor")) in _REPEATING)
    before, after, scales = site.input_dims(), site.output_dims(), site.constant_input(2)
    require(len(before) == len(after) == 4 and before[2:] != after[2:])
    require(before[:2] == after[:2] or required(scales)[:2].tolist() == [1, 1])
    require(scales is None or scales.size != 4 or not (scales % 1).any())
    pairs = zip(before[2:], after[2:], strict=True)
    sizes = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    require(len(sizes) == 2 and all(a and b % a == 0 for a, b in sizes))

    def make() -> None:
        x = site.op("Transpose", site.input(0), perm=[0, 2, 3, 1])
        for axis, (size, grown) in ((2, sizes[1]), (1, sizes[0])):
            x = site.op("Gather", x, np.arange(grown, dtype=np.int32) // (grown // size), axis=axis)
        site.replace_by(site.op("Transpose", x, perm=[0, 3, 1, 2]))

    return Edit([site.node], make)


UPSAMPLING = SpeedPass(
    "upsampling", "Nearest Resizes as copies of whole pixels", {"Resize": [_repeat_pixels]}
)
