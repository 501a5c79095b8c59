"""The pictures that the vision workloads are made from."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

# These ship inside scikit-image, so there is no data set to download.
PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "brick", "coins", "grass")
SOURCE = "- Pictures: your folder's, or else crops of scikit-image's sample photos.\n"
_CLASSES = 1000


def sample_crops(seed: int, per_photo: int) -> list[Image.Image]:
    from skimage import data

    rng, crops = np.random.default_rng(seed), []
    for name in PHOTOS:
        photo = Image.fromarray(getattr(data, name)()).convert("RGB")
        for _ in range(per_photo):
            side = int(min(photo.size) * rng.uniform(0.6, 1))
            left, top = (int(rng.integers(length - side + 1)) for length in photo.size)
            crops.append(photo.crop((left, top, left + side, top + side)))
    return crops


def load_pictures(folder: Path | None) -> tuple[list[Image.Image], bool]:
    """224 pixels square, and whether each one's position is its ImageNet class."""
    if folder is None:
        return [ImageOps.fit(crop, (224, 224)) for crop in sample_crops(0, 48)], False
    files = sorted(f for f in folder.iterdir() if re.fullmatch(r"\.(jpe?g|png)", f.suffix.lower()))
    squares = (ImageOps.fit(Image.open(file).convert("RGB"), (256, 256)) for file in files)
    return [square.crop((16, 16, 240, 240)) for square in squares], len(files) == _CLASSES
