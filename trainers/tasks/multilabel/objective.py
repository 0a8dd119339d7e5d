"""The loss of a multi-label classifier, its metrics during training, and its thresholds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops
from scipy.special import expit

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.manifests import Metrics, Records
from tpuline.trainers.tasks.multilabel.results import Results

_MAX_WEIGHT = 100
# The threshold with the best F1 is half of that F1, so a hard, rare class needs a lower one.
_DEFAULT_THRESHOLD, _BALANCED_THRESHOLD = 0.5, 0.25
# With fewer validation images of a class, its best threshold is mostly luck.
_MIN_POSITIVES = 10
_THRESHOLDS = np.arange(5, 96, 5) / 100


class BinaryCrossEntropy:
    """With `train.balance`, a rare class's images weigh as much together as all the others.

    A weight raises the best logit by its logarithm. The loss adds that itself, so that the
    network's own probabilities stay honest.
    """

    metrics: tuple[str, ...] = ("map", "loss")

    def __init__(self, recipe: ClassifierRecipe, records: Records) -> None:
        self._smoothing = recipe.label_smoothing
        counts = np.array(records.train_counts or [1] * len(records.classes), np.float32)
        # Labels are smoothed towards each class's share, or the smoothing would drown a rare class.
        self._shares = counts / records.examples.get("train", 2)
        odds = (1 - self._shares) / np.maximum(1e-6, self._shares)
        self._weights = odds.clip(1, _MAX_WEIGHT if recipe.balance else 1)
        self._fallback = _BALANCED_THRESHOLD if recipe.balance else _DEFAULT_THRESHOLD

    def loss(self, logits: Any, labels: Any) -> tuple[Any, Any]:
        targets = labels * (1 - self._smoothing) + self._smoothing * self._shares
        raised = logits + np.log(self._weights)
        present, absent = ops.softplus(-raised), ops.softplus(raised)
        losses = ops.sum(targets * self._weights * present + (1 - targets) * absent, axis=1)
        return ops.sum(losses), ops.sum(ops.ones_like(losses))

    def mean_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float) -> float:
        targets = labels * (1 - smoothing) + smoothing * self._shares
        return float((np.logaddexp(0, logits) - targets * logits).sum(axis=1).mean())

    def reduce(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Metrics:
        logits, labels = map(np.concatenate, zip(*batches, strict=True))
        if not np.isfinite(logits).all():
            return dict.fromkeys(self.metrics)
        results = Results.of([""] * logits.shape[1], labels > 0, expit(logits), logits > 0)
        mean_ap = results.metric("map", np.ones(len(labels), bool))
        return {"map": mean_ap, "loss": self.mean_loss(logits, labels, 0)}

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
        """For each class, the threshold with the best F1. Of equals, the one nearest to a half."""
        probabilities, positives = expit(logits), labels.sum(axis=0)
        candidates = _THRESHOLDS[
            np.argsort(np.abs(_THRESHOLDS - _DEFAULT_THRESHOLD), kind="stable")
        ]

        def f1(threshold: float) -> np.ndarray:
            predicted = probabilities >= threshold
            hits = (predicted * labels).sum(axis=0)
            scores: np.ndarray = 2 * hits / np.maximum(1, predicted.sum(axis=0) + positives)
            return scores

        best = candidates[np.argmax([f1(threshold) for threshold in candidates], axis=0)]
        return tuple(np.where(positives >= _MIN_POSITIVES, best, self._fallback).tolist())
