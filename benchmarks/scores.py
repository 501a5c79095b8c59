"""Task metrics: (the first output for each feed, labels) -> a percentage, higher being better."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

Outputs = Sequence[np.ndarray]
Score = Callable[[Outputs, np.ndarray], float]


def top1(outputs: Outputs, labels: np.ndarray) -> float:
    """How often the largest logit is the label's. Negative labels are padding."""
    predicted = np.concatenate([output.argmax(-1).ravel() for output in outputs])
    wanted = labels.ravel()
    return 100 * float((predicted == wanted)[wanted >= 0].mean())


def sentence_similarity(outputs: Outputs, labels: np.ndarray) -> float:
    """Spearman correlation of mean-pooled cosines; a label is (gold, length, length)."""
    cosines = []
    for pair, (_, *lengths) in zip(outputs, labels, strict=True):
        a, b = (tokens[: int(n)].mean(0) for tokens, n in zip(pair, lengths, strict=True))
        cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return 100 * float(stats.spearmanr(cosines, labels[:, 0]).statistic)


def spectrum_denoising(outputs: Outputs, labels: np.ndarray) -> float:
    """Noise energy removed by a model that returns (real, imaginary) spectra."""
    parts = np.stack(outputs).reshape(len(labels), -1, 2)
    return _noise_removed(parts[..., 0] + 1j * parts[..., 1], labels)


def mask_denoising(outputs: Outputs, labels: np.ndarray) -> float:
    """Noise energy removed by a model that returns a mask for the noisy spectrum."""
    mask = np.stack(outputs).reshape(len(labels), -1)
    return _noise_removed(mask * labels[:, 1], labels)


def roc_area(outputs: Outputs, labels: np.ndarray) -> float:
    """Area under the ROC curve, for boolean labels."""
    scores, positive = np.stack(outputs).ravel(), labels.ravel()
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], "left")
    not_above = np.searchsorted(negatives, scores[positive], "right")
    return 100 * float((below + not_above).mean() / 2 / len(negatives))


def character_accuracy(outputs: Outputs, labels: np.ndarray) -> float:
    """100 less the character error rate of greedy CTC decoding.

    Class 0 is the blank. The last class is the space, which is ignored in the margins.
    """
    errors = 0
    for output, label in zip(outputs, labels, strict=True):
        path = output.argmax(-1).ravel()
        read = path[(path != 0) & (np.diff(path, prepend=0) != 0)]
        inked = np.flatnonzero(read != output.shape[-1] - 1)
        read = read[inked[0] : inked[-1] + 1] if len(inked) else read[:0]
        errors += _edit_distance(read.tolist(), label[label >= 0].tolist())
    return 100 * (1 - errors / int((labels >= 0).sum()))


def detection_f1(outputs: Outputs, labels: np.ndarray) -> float:
    """F1 of a YOLO head's boxes. A label's rows are (left, top, right, bottom, class), or -1.

    A match has the same class, and an intersection over union of at least a half.
    """
    hits = total = 0
    for output, rows in zip(outputs, labels, strict=True):
        found, wanted = detections(output[0]), [row for row in rows if row[4] >= 0]
        total += len(found) + len(wanted)
        for box in found:
            fits = [box[4] == row[4] and _overlap(box, row) >= 0.5 for row in wanted]
            if any(fits):
                hits += 1
                del wanted[fits.index(True)]
    return 200 * hits / total


def detections(rows: np.ndarray) -> list[np.ndarray]:
    """From rows of (x, y, width, height, objectness, class scores), after suppression."""
    scores, kept = rows[:, 4:5] * rows[:, 5:], []
    best = scores.max(1)
    for i in np.argsort(-best)[: min(int((best > 0.25).sum()), 300)]:
        middle, half = rows[i, :2], rows[i, 2:4] / 2
        box = np.array([*(middle - half), *(middle + half), scores[i].argmax()])
        if all(_overlap(box, other) < 0.45 for other in kept):
            kept.append(box)
    return kept


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:4] - a[:2]).prod() + (b[2:4] - b[:2]).prod() - shared + 1e-9)


def _noise_removed(enhanced: np.ndarray, labels: np.ndarray) -> float:
    """How much of the squared error against clean speech is gone: 90 is 10 dB."""
    clean, noisy = labels[:, 0], labels[:, 1]
    left = np.sum(np.abs(enhanced - clean) ** 2) / np.sum(np.abs(noisy - clean) ** 2)
    return 100 * (1 - float(left))


def _edit_distance(a: Sequence[int], b: Sequence[int]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (x != y)))
    return row[-1]
