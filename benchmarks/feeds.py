"""Feeds in an .npz whose arrays are keyed by input name and stacked on a leading axis."""

from pathlib import Path

import numpy as np

LABELS = "__labels__"

Feed = dict[str, np.ndarray]


def read_feeds(path: Path) -> list[Feed]:
    with np.load(path) as archive:
        stacks = {name: archive[name] for name in archive if name != LABELS}
    count = len(next(iter(stacks.values())))
    # The ellipsis keeps a scalar input an array, which onnxruntime insists on.
    return [{name: stack[i, ...] for name, stack in stacks.items()} for i in range(count)]


def write_feeds(path: Path, feeds: list[Feed], labels: np.ndarray | None = None) -> None:
    stacks = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    np.savez(path, **stacks, **({} if labels is None else {LABELS: labels}))


def read_labels(path: Path) -> np.ndarray | None:
    with np.load(path) as archive:
        return archive.get(LABELS)
