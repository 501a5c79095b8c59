"""Resize(x, nearest, by whole factors)  ->  Gathers of whole pixels, with the channels last.

Integer Convs keep the channels last, and there the runtime's Resize copies value by value.
"""

import numpy as np

from ...graph.basics import is_op
from .site import Edit, Site
from .speed_pass import SpeedPass

# The pairs of coordinates and rounding in which each pixel is simply repeated.
_REPEATING = {
    ("asymmetric", "floor"),
    *(
        (coordinates, f"round_prefer_{rounding}")
        for coordinates in ("half_pixel", "pytorch_half_pixel")
        for rounding in ("floor", "ceil")
    ),
}


def _repeat_pixels(site: Site) -> Edit | None:
    node, get = site.node, site.node.attributes.get_string
    if not is_op(node, "Resize") or get("mode", "nearest") != "nearest":
        return None
    how = (
        get("coordinate_transformation_mode", "half_pixel"),
        get("nearest_mode", "round_prefer_floor"),
    )
    before, after = site.dims(site.input(0)) or (), site.dims(node.outputs[0]) or ()
    scales, old, new = site.constant_input(2), before[2:], after[2:]
    if how not in _REPEATING or len(before) != 4 or len(after) != 4 or "axes" in node.attributes:
        return None
    is_scaled = scales is not None and scales.size == 4
    if before[:2] != after[:2] and not (scales is not None and scales[:2].tolist() == [1, 1]):
        return None
    if scales is not None and is_scaled and (scales % 1).any():
        return None
    sizes = [
        (a, b) for a, b in zip(old, new, strict=True) if isinstance(a, int) and isinstance(b, int)
    ]
    if len(sizes) < 2 or any(not a or b % a for a, b in sizes) or old == new:
        return None

    def make() -> None:
        x = site.op("Transpose", site.input(0), perm=[0, 2, 3, 1])
        for axis, (size, grown) in ((2, sizes[1]), (1, sizes[0])):
            x = site.op("Gather", x, np.arange(grown, dtype=np.int32) // (grown // size), axis=axis)
        site.replace_by(site.op("Transpose", x, perm=[0, 3, 1, 2]))

    return Edit([node], make)


UPSAMPLING = SpeedPass("upsampling", "Nearest Resizes as copies of whole pixels", [_repeat_pixels])
