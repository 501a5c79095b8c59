"""A detector of letters drawn on photos. The labels are the float model's own detections."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from ..feeds import write_feeds
from ..judge import first_outputs
from ..scores import detections
from ..workloads import Workload
from .pictures import SOURCE, load_pictures
from .ppocr_rec import FACES, FONTS
from .sources import from_wheel

_SIDE, _WARMUP_FEEDS, _ALL_FEEDS = 416, 64, 184


def _decode_in_graph(model: onnx.ModelProto) -> None:
    """As most YOLO exports do, one output then holds boxes in pixels beside scores."""
    cells = [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(_SIDE // s, _SIDE // s)]
    grid, node = np.array(cells, np.float32)[None], helper.make_node
    for name, value in (("cell", grid[..., :2]), ("stride", grid[..., 2:])):
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    nodes = [
        node("Split", ["output"], ["offset", "log_size", "scores"], axis=2, split=[2, 2, 2]),
        node("Add", ["offset", "cell"], ["in_cells"]),
        node("Mul", ["in_cells", "stride"], ["centre"]),
        node("Exp", ["log_size"], ["size_in_cells"]),
        node("Mul", ["size_in_cells", "stride"], ["size"]),
        node("Concat", ["centre", "size", "scores"], ["detections"], axis=2),
    ]
    model.graph.node.extend(nodes)
    model.graph.output[0].name = "detections"


def _lettered(picture: Image.Image, rng: np.random.Generator) -> np.ndarray:
    photo = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    for cell in rng.permutation(25)[:10]:
        font = ImageFont.truetype(FONTS / f"DejaVu{rng.choice(FACES)}.ttf", rng.integers(30, 60))
        corner = tuple(np.array(divmod(cell, 5)) * 80 + rng.integers(5, 25, 2))
        letter, colour = rng.choice(list("ABDEGHKMNQRSWZ2345689")), rng.integers(0, 256, 3)
        ImageDraw.Draw(photo).text(corner, letter, tuple(colour.tolist()), font)
    pixels = np.asarray(photo.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))), np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def build(workload: Workload, pictures: Path | None) -> str:
    model = onnx.load_from_string(*from_wheel("ddddocr==1.6.1", "ddddocr/common_det.onnx"))
    _decode_in_graph(model)
    onnx.save(model, workload.model)
    rng, photos = np.random.default_rng(4), load_pictures(pictures)[0]
    feeds = [{"images": _lettered(photos[i], rng)} for i in rng.choice(len(photos), _ALL_FEEDS)]
    found = [detections(y[0]) for y in first_outputs(workload.model, feeds[_WARMUP_FEEDS:])]
    labels = np.full((len(found), max(map(len, found)), 5), -1, np.float32)
    for rows, boxes in zip(labels, found, strict=True):
        rows[: len(boxes)] = np.reshape(boxes, (-1, 5))
    write_feeds(workload.warmup, feeds[:_WARMUP_FEEDS])
    write_feeds(workload.evaluation, feeds[_WARMUP_FEEDS:], labels)
    return f"- Model: the YOLOX in ddddocr 1.6.1, from PyPI.\n{SOURCE}"
