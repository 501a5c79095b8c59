"""Quantizes a pretrained ResNet-18 and shows it beside the float model. Run: make demo"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from skimage import color, data, transform

from benchmarks.resnet import IMAGE_SIZE, RESNET18, image_feed, pretrained_resnet
from quantizer import compare, quantize

# These ship inside scikit-image, so there is no data set to download.
PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "brick", "coins", "grass")


def random_crops(seed: int, per_photo: int = 16) -> list[dict[str, np.ndarray]]:
    """Square crops of every photo, each as one feed."""
    rng = np.random.default_rng(seed)
    feeds = []
    for name in PHOTOS:
        photo = getattr(data, name)()
        photo = color.gray2rgb(photo) if photo.ndim == 2 else photo
        for _ in range(per_photo):
            side = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
            top, left = (rng.integers(length - side + 1) for length in photo.shape[:2])
            crop = photo[top : top + side, left : left + side]
            feeds.append(image_feed(transform.resize(crop, (IMAGE_SIZE, IMAGE_SIZE))))
    return feeds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        float_file, int8_file = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        print(f"Building {RESNET18} from its weights on Hugging Face", flush=True)
        onnx.save(pretrained_resnet(), float_file)

        quantize(float_file, warmup_batches=random_crops(seed=0)).save(int8_file)

        print("On other crops of the photos that were used to calibrate:\n")
        print(compare(float_file, int8_file, random_crops(seed=1)))


if __name__ == "__main__":
    main()
