"""A multi-label classifier's metrics. Classes are matched by name."""

from collections.abc import Sequence

import numpy as np

from tpuline.specs.manifests import EvalMetrics, GroupMetrics, Metrics
from tpuline.trainers.classifiers.labels import describe_labels
from tpuline.trainers.classifiers.mistakes import Mistake
from tpuline.trainers.example_results import chance_level
from tpuline.trainers.tasks.multilabel.results import Results

_METRICS = ("map", "f1")
_SHUFFLES = 20


class MetricAccumulator:
    """Accumulates one model's predictions on one split."""

    def __init__(self, classes: Sequence[str], model_classes: Sequence[str]) -> None:
        """`classes` names the data's labels, and `model_classes` the model's outputs."""
        columns = {name: n for n, name in enumerate(model_classes)}
        self._classes = classes
        self._columns = [columns.get(name, -1) for name in classes]
        self._labels: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._thresholds = np.ones(len(classes))
        self._count = 0
        self.mistakes: list[Mistake] = []

    def add_outputs(self, outputs: dict[str, np.ndarray], labels: np.ndarray) -> None:
        # A class that the model lacks gets an added last column, which it never predicts.
        scores = np.pad(outputs["probabilities"], ((0, 0), (0, 1)))[:, self._columns]
        self._thresholds = np.append(outputs["thresholds"][0], np.float32(1))[self._columns]
        given, predicted = labels > 0, scores >= self._thresholds
        confidence = np.where(given != predicted, np.abs(given - scores), 0).max(axis=1)
        for n in np.flatnonzero(confidence > 0).tolist():
            texts = (
                describe_labels(self._classes, np.flatnonzero(r[n])) for r in (given, predicted)
            )
            self.mistakes.append(
                Mistake(self._count + n, next(texts), next(texts), float(confidence[n]))
            )
        self._labels.append(given)
        self._scores.append(scores)
        self._count += len(labels)

    def results(self) -> Results:
        scores = np.nan_to_num(np.concatenate(self._scores))
        labels = np.concatenate(self._labels)
        return Results.of(self._classes, labels, scores, scores >= self._thresholds)

    def metrics(self) -> EvalMetrics:
        results, everything = self.results(), np.ones(self._count, bool)
        metrics: Metrics = dict.fromkeys(_METRICS)
        if all(np.isfinite(scores).all() for scores in self._scores):
            metrics = {name: results.metric(name, everything) for name in _METRICS}
        sizes = results.labels.sum(axis=0)
        shares = sizes[sizes > 0] / self._count if sizes.any() else np.zeros(1)
        baselines = float(shares.mean()), float((2 * shares / (1 + shares)).mean())
        return EvalMetrics(
            task="multilabel",
            evaluated=self._count,
            metrics=metrics,
            baseline=baselines[0],
            details={"baseline": dict(zip(_METRICS, baselines, strict=True))},
            chance=_chance(results),
            per_class=self._per_class(results),
        )

    def _per_class(self, results: Results) -> tuple[GroupMetrics, ...]:
        everything = np.ones(self._count, bool)
        precisions, f1 = results.average_precisions(everything), results.f1_scores(everything)
        predicted = results.predicted.sum(axis=0).tolist()
        return tuple(
            GroupMetrics(
                name=name,
                examples=total,
                precision=found / predicted[n] if predicted[n] else None,
                recall=found / total if total else None,
                metrics={
                    "ap": float(precisions[n]) if total else None,
                    "f1": float(f1[n]) if total else None,
                    "threshold": round(float(self._thresholds[n]), 4),
                },
            )
            for n, (name, (found, total)) in enumerate(results.by_class(everything).items())
        )


def _chance(results: Results) -> Metrics:
    """What the same predictions rarely beat when they are dealt to the images at random."""
    count, random = len(results.labels), np.random.default_rng(0)
    shuffled = (
        results._replace(labels=random.permutation(results.labels)) for _ in range(_SHUFFLES)
    )
    scores = np.array(
        [[r.metric(name, np.ones(count, bool)) for name in _METRICS] for r in shuffled]
    )
    levels = (float(chance_level(column.mean(), column.var(), count)) for column in scores.T)
    return dict(zip(_METRICS, levels, strict=True))
