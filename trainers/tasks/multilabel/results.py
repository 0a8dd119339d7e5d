"""A multi-label classifier's predictions for each image, and the metrics of any subset of them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from tpuline.trainers.example_results import ClassResult


class Results(NamedTuple):
    """Each array but `classes` has a row for each image and a column for each class."""

    classes: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    order: np.ndarray
    """The images by descending score. The gate computes AP hundreds of times, so it is kept."""
    tie_ends: np.ndarray
    """For each place in `order`, the last place that has the same score."""

    @classmethod
    def of(
        cls, classes: Sequence[str], labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray
    ) -> Self:
        order = np.argsort(-scores, axis=0, kind="stable").astype(np.int32)
        ranked = np.take_along_axis(-scores, order, axis=0)
        ends = [np.searchsorted(column, column, "right") - 1 for column in ranked.T]
        return cls(np.array(classes), labels, predicted, order, np.array(ends, np.int32).T)

    def metric(self, name: str, kept: np.ndarray) -> float:
        """The mean over the classes that the `kept` images have."""
        by_class = self.average_precisions(kept) if name == "map" else self.f1_scores(kept)
        present = self.labels[kept].any(axis=0)
        return float(by_class[present].mean()) if present.any() else 0.0

    def average_precisions(self, kept: np.ndarray) -> np.ndarray:
        """As scikit-learn computes them: without interpolation, and with ties as one step."""
        counted = kept[self.order]
        hits = np.take_along_axis(self.labels, self.order, axis=0) & counted
        precisions = hits.cumsum(axis=0) / np.maximum(1, counted.cumsum(axis=0))
        total = (hits * np.take_along_axis(precisions, self.tie_ends, axis=0)).sum(axis=0)
        means: np.ndarray = total / np.maximum(1, hits.sum(axis=0))
        return means

    def f1_scores(self, kept: np.ndarray) -> np.ndarray:
        labels, predicted = self.labels[kept], self.predicted[kept]
        sizes = np.maximum(1, labels.sum(axis=0) + predicted.sum(axis=0))
        scores: np.ndarray = 2 * (labels & predicted).sum(axis=0) / sizes
        return scores

    def by_example(self, name: str) -> np.ndarray:
        right: np.ndarray = (self.labels == self.predicted).sum(axis=1)
        return right

    def by_class(self, kept: np.ndarray) -> dict[str, ClassResult]:
        labels = self.labels[kept]
        found, totals = (labels & self.predicted[kept]).sum(axis=0), labels.sum(axis=0)
        results = map(ClassResult, found.tolist(), totals.tolist())
        return dict(zip(self.classes.tolist(), results, strict=True))

    def among(self, classes: Collection[str]) -> tuple[Self, np.ndarray]:
        known = np.isin(self.classes, list(classes))
        return type(self)(*(array[..., known] for array in self)), np.ones(len(self.labels), bool)
