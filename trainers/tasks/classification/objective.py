"""The loss of a classifier with one class for each image, and its metrics during training."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops
from scipy.special import log_softmax

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.manifests import Metrics, Records


class CrossEntropy:
    """With `train.balance` it is the logit-adjusted loss (Menon et al. 2021).

    The loss then adds the log of each class's share to the logits, so the network is left to learn
    what it would answer if all classes were equally common.
    """

    metrics: tuple[str, ...] = ("top1", "loss")

    def __init__(self, recipe: ClassifierRecipe, records: Records) -> None:
        counts = records.train_counts if recipe.balance else ()
        sizes = np.maximum(1, counts or np.ones(len(records.classes)))
        self._smoothing = recipe.label_smoothing
        # Labels are smoothed towards the same shares, or the smoothing would drown a rare class.
        self._shares = (sizes / sizes.sum()).astype(np.float32)
        self._offsets = np.log(sizes / sizes.max()).astype(np.float32)

    def loss(self, logits: Any, labels: Any) -> tuple[Any, Any]:
        """`labels` are class indices, or soft after mixup."""
        targets = labels if len(labels.shape) == 2 else ops.one_hot(labels, logits.shape[-1])
        targets = targets * (1 - self._smoothing) + self._smoothing * self._shares
        losses = ops.categorical_crossentropy(targets, logits + self._offsets, from_logits=True)
        return ops.sum(losses), ops.sum(ops.ones_like(losses))

    def mean_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float) -> float:
        logs = log_softmax(logits + self._offsets, axis=1)
        own, spread = logs[np.arange(len(labels)), labels].mean(), (logs @ self._shares).mean()
        return -float((1 - smoothing) * own + smoothing * spread)

    def reduce(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Metrics:
        right, loss, count = 0, 0.0, 0
        for logits, labels in (batch for batch in batches if len(batch[1])):
            right += int((logits.argmax(axis=1) == labels).sum())
            loss += len(labels) * self.mean_loss(logits, labels, 0)
            count += len(labels)
        return {"top1": right / count, "loss": loss / count if np.isfinite(loss) else None}

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
        return ()
