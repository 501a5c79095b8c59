"""Quantizes a pretrained ResNet-18 from a folder of pictures. Run: make demo"""

from pathlib import Path

import numpy as np
import onnx

from benchmarks.builders.pictures import sample_crops
from benchmarks.resnet import (
    IMAGE_SIZE,
    IMAGENET_MEAN,
    IMAGENET_STD,
    RESNET18,
    image_feed,
    pretrained_resnet,
)
from quantizer import compare, image_folder, quantize

OUTPUT = Path("demo-output")


def random_crops(seed: int, per_photo: int = 16) -> list[dict[str, np.ndarray]]:
    """Square crops of sample photos, each as one feed."""
    crops = (crop.resize((IMAGE_SIZE, IMAGE_SIZE)) for crop in sample_crops(seed, per_photo))
    return [image_feed(np.asarray(crop) / 255) for crop in crops]


def pictures(name: str, seed: int) -> object:
    (OUTPUT / name).mkdir(parents=True, exist_ok=True)
    for number, crop in enumerate(sample_crops(seed, per_photo=8)):
        crop.save(OUTPUT / name / f"{number}.jpg")
    return image_folder(OUTPUT / name, mean=IMAGENET_MEAN, std=IMAGENET_STD)


def main() -> None:
    warmup, others = pictures("warmup", seed=0), pictures("others", seed=1)
    model, int8, page = (OUTPUT / n for n in ("resnet18.onnx", "resnet18.int8.onnx", "report.html"))
    print(f"Building {RESNET18} from its weights on Hugging Face", flush=True)
    onnx.save(pretrained_resnet(), model)
    result = quantize(model, warmup_batches=warmup)
    result.save(int8)
    result.report.save(page)
    comparison = compare(model, int8, others)
    print(f"\nThe INT8 model is {int8}, and its report {page}.\n\n{result.report}\n")
    print(f"On other crops of the same photos:\n\n{comparison}")


if __name__ == "__main__":
    main()
