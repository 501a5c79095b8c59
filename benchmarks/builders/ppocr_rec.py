"""Reading rendered lines of text, by a mobile CNN with attention."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from ..feeds import write_feeds
from ..workloads import Workload
from .sources import CMUDICT, dictionary, from_wheel, pad

SOURCES = f"""\
- Model: PaddleOCR's PP-OCRv4 recognizer, from rapidocr-onnxruntime 1.4.4 (Apache-2.0).
- Words: {CMUDICT}.
- Fonts: DejaVu, as shipped in matplotlib.
"""
WARMUP_FEEDS, EVALUATION_FEEDS = 64, 200
FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
FACES = ("Sans", "Sans-Bold", "SansMono", "SansMono-Bold", "Serif", "Serif-Bold")


def _render(text: str, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """A tinted, tilted, blurred and noisy line of text, [3, height, width] in 0..1."""
    font = ImageFont.truetype(FONTS / f"DejaVu{rng.choice(FACES)}.ttf", 28)
    paper = tuple(rng.integers(150, 256, 3).tolist())
    ink = tuple(rng.integers(0, 110, 3).tolist())
    image = Image.new("RGB", (int(font.getlength(text)) + 16, 42), paper)
    ImageDraw.Draw(image).text((8, 4), text, ink, font)
    image = image.rotate(rng.uniform(-2, 2), Image.Resampling.BILINEAR, fillcolor=paper)
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR)) / 255
    pixels = pixels + rng.normal(0, rng.uniform(0.01, 0.06), pixels.shape)
    return pixels.clip(0, 1).transpose(2, 0, 1).astype(np.float32)


def _texts(count: int, shortest: int, longest: int, words: int) -> list[str]:
    """Distinct lines of dictionary words."""
    plain = [word for word, _ in dictionary()]
    lines = (" ".join(plain[i : i + words]) for i in range(0, len(plain), words))
    return [line for line in lines if shortest <= len(line) <= longest][:count]


def _encode(texts: Sequence[str], alphabet: Sequence[str]) -> np.ndarray:
    length = max(map(len, texts))
    return np.array([pad([alphabet.index(c) for c in t], length, -1) for t in texts])


def build(workload: Workload, _: object) -> str:
    """One line to a feed. A label is its characters' classes, padded with -1."""
    member = "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"
    (model,) = from_wheel("rapidocr-onnxruntime==1.4.4", member)
    metadata = {p.key: p.value for p in onnx.load_from_string(model).metadata_props}
    alphabet = ["", *metadata["character"].splitlines(), " "]
    rng = np.random.default_rng(2)
    texts = [text.capitalize() for text in _texts(WARMUP_FEEDS + EVALUATION_FEEDS, 12, 16, words=2)]
    feeds = [{"x": 2 * _render(text, (320, 48), rng)[None] - 1} for text in texts]
    labels = _encode(texts[WARMUP_FEEDS:], alphabet)
    workload.model.write_bytes(model)
    write_feeds(workload.warmup, feeds[:WARMUP_FEEDS])
    write_feeds(workload.evaluation, feeds[WARMUP_FEEDS:], labels)
    return SOURCES
