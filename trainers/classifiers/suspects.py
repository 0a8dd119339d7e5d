"""Finds training images whose label is probably wrong, by leave-one-out cross-validation.

Ridge regression from the features to the labels gives, in closed form, what it would have predicted
for each image had it not seen that image. So this takes one fit, and no choice of folds.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tpuline.records.images.thumbnails import names_and_thumbnails
from tpuline.specs.manifests import Records, Sample
from tpuline.trainers.classifiers.familiarity import unit_rows
from tpuline.trainers.classifiers.labels import describe_labels
from tpuline.trainers.tasks import ErrorAnalysis

# As multiples of the features' mean eigenvalue. The one with the least held-out error is used.
_PENALTIES = np.geomspace(0.01, 10, 7)
_ROWS_AT_ONCE = 4_096
# Too few others of a class cannot teach it, and would make all of its images suspects.
_MIN_CLASS_SIZE = 5


class Suspect(NamedTuple):
    position: int
    labels: np.ndarray
    suggested: np.ndarray
    """Both are class indices."""
    margin: float
    """By how much the suggestion scores above the label, on a scale where a sure answer is 1."""


def find_suspects(features: np.ndarray, labels: np.ndarray, classes: int) -> list[Suspect]:
    """The likeliest first. `labels` are class indices, or rows of zeros and ones."""
    count, several = len(labels), labels.ndim == 2
    sizes = labels.sum(axis=0) if several else np.bincount(labels, minlength=classes)
    x = unit_rows(features)
    x -= x.mean(axis=0)
    eigenvalues, axes = np.linalg.eigh((x.T @ x).astype(np.float64))
    if eigenvalues.mean() <= 0:
        return []
    x = x @ axes.astype(np.float32)
    chunks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]

    def targets(rows: slice) -> np.ndarray:
        return labels[rows] if several else np.equal.outer(labels[rows], np.arange(classes)) * 1.0

    moments = sum(x[rows].T @ targets(rows) for rows in chunks)

    def held_out_errors(rows: slice, penalty: float) -> np.ndarray:
        scaled = x[rows] / (eigenvalues + penalty * eigenvalues.mean())
        leverage = 1 / count + (scaled * x[rows]).sum(axis=1, keepdims=True)
        errors: np.ndarray = (targets(rows) - sizes / count - scaled @ moments) / (1 - leverage)
        return errors

    penalty = min(_PENALTIES, key=lambda p: np.square(held_out_errors(chunks[0], p)).sum())
    suspects = []
    for rows in chunks:
        given = targets(rows) > 0
        scores = given - held_out_errors(rows, penalty)
        scores = np.where(sizes < _MIN_CLASS_SIZE, given, scores)
        if several:
            suggested = scores > 0.5
            margins = ((2 * scores - 1) * np.where(given, -1, 1)).max(axis=1)
        else:
            suggested = np.equal.outer(scores.argmax(axis=1), np.arange(classes))
            margins = (scores.max(axis=1) - scores[given]) * (
                sizes[labels[rows]] >= _MIN_CLASS_SIZE
            )
        for n in np.flatnonzero(margins > 0).tolist():
            old, new = np.flatnonzero(given[n]), np.flatnonzero(suggested[n])
            suspects.append(Suspect(rows.start + n, old, new, margins[n]))
    return sorted(suspects, key=lambda suspect: -suspect.margin)


def tabulate(suspects: Sequence[Suspect], folder: Path, records: Records) -> ErrorAnalysis:
    positions = [suspect.position for suspect in suspects]
    names, thumbnails = names_and_thumbnails(folder, records, "train", positions)
    rows, samples = [], []
    for position, labels, suggested, margin in suspects:
        label, answer = (describe_labels(records.classes, n) for n in (labels, suggested))
        rows.append((names[position], label, answer, round(float(margin), 3)))
        if jpeg := thumbnails.get(position):
            samples.append(Sample(jpeg=jpeg, name=names[position], label=label, answer=answer))
    return ErrorAnalysis(("file", "label", "suggested", "margin"), rows, samples)
