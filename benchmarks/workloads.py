"""A workload is a folder with model.onnx, warmup.npz and eval.npz (format: feeds.py)."""

from argparse import ArgumentParser
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from . import scores
from .feeds import Feed, read_feeds, read_labels

FILES = ("model.onnx", "warmup.npz", "eval.npz")


@dataclass(frozen=True)
class Task:
    """How a workload is judged."""

    score: scores.Score | None = None
    #: The peer that our files are timed against directly.
    rival: str | None = None
    #: For a streaming model: state input -> index of the output that feeds it.
    state: dict[str, int] = field(default_factory=dict)


TASKS = {
    "resnet18": Task(scores.top1, "ort-static"),
    "resnet50": Task(scores.top1, "ort-static"),
    "efficientnet_lite": Task(scores.top1, "ort-static"),
    "yolox_letters": Task(scores.detection_f1, "ort-static"),
    "vit_base": Task(scores.top1, "ort-dynamic"),
    "distilbert_sst2": Task(scores.top1, "ort-dynamic"),
    "minilm_stsb": Task(scores.sentence_similarity, "ort-dynamic"),
    "g2p_gru": Task(scores.top1),
    "gtcrn_gru": Task(
        scores.spectrum_denoising, state={"conv_cache": 1, "tra_cache": 2, "inter_cache": 3}
    ),
    "dtln_lstm": Task(scores.mask_denoising, "ort-dynamic", state={"input_3": 1}),
    "silero_lstm": Task(scores.roc_area, "ort-heavy", state={"h": 1, "c": 2}),
    "silero_if": Task(scores.roc_area, state={"state": 1}),
    "ppocr_rec": Task(scores.character_accuracy, "ort-heavy"),
    "wav2vec2": Task(rival="ort-dynamic"),
}


class Workload:
    """One folder. Its data are read on first use."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.name = self.folder.name
        self.model, self.warmup, self.evaluation = (self.folder / name for name in FILES)

    @cached_property
    def feeds(self) -> list[Feed]:
        """The evaluation feeds."""
        return read_feeds(self.evaluation)

    @cached_property
    def labels(self) -> np.ndarray | None:
        return read_labels(self.evaluation)

    @cached_property
    def task(self) -> Task:
        if self.name in TASKS:
            return TASKS[self.name]
        has_classes = self.labels is not None and np.issubdtype(self.labels.dtype, np.integer)
        return Task(scores.top1 if has_classes else None)


def named_workload(parser: ArgumentParser, folder: Path, name: str) -> Workload:
    """The workload that a command line names, or else a usage error."""
    if name not in (found := workload_names(folder)):
        parser.error(f"no workload {name} in {folder}, which has: {', '.join(found) or 'none'}")
    return Workload(folder / name)


def workload_names(folder: Path) -> list[str]:
    """The subfolders that are complete workloads."""
    return sorted(p.name for p in folder.glob("*") if all((p / name).is_file() for name in FILES))
