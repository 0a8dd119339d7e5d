"""A classifier's metrics and its confusion matrix. Classes are matched by name."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tpuline.specs.manifests import EvalMetrics, GroupMetrics, Metrics
from tpuline.trainers.classifiers.mistakes import Mistake
from tpuline.trainers.example_results import chance_level
from tpuline.trainers.tasks.classification.results import Results

TOP_K = 5
_METRICS = ("top1", "top5", "balanced_accuracy")


class MetricAccumulator:
    """Accumulates one model's predictions on one split."""

    def __init__(self, classes: Sequence[str], model_classes: Sequence[str]) -> None:
        """`classes` names the data's labels, and `model_classes` the model's outputs."""
        self._classes, self._model_classes = classes, model_classes
        self._examples: Counter[str] = Counter()
        self._confusion: Counter[tuple[str, str]] = Counter()
        self._rows: list[tuple[int, int, bool]] = []
        self._class_index = {name: index for index, name in enumerate(classes)}
        self.mistakes: list[Mistake] = []

    def add_outputs(self, outputs: dict[str, np.ndarray], labels: np.ndarray) -> None:
        self.add(outputs["probabilities"], labels)

    def add(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        # Among equal probabilities the first class wins, as it does in the export.
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :TOP_K]
        finite = np.isfinite(probabilities).all(axis=1)
        for label, row, top, is_finite in zip(labels, probabilities, ranked, finite, strict=True):
            truth = self._classes[label]
            self._examples[truth] += 1
            answers = [self._model_classes[index] for index in top] if is_finite else []
            if is_finite:
                self._confusion[truth, answers[0]] += 1
                if answers[0] != truth:
                    position = len(self._rows)
                    self.mistakes.append(Mistake(position, truth, answers[0], float(row.max())))
            answer = self._class_index.get(answers[0], -1) if is_finite else -1
            self._rows.append((label, answer, truth in answers))

    def results(self) -> Results:
        labels, answers, top5 = np.array(self._rows, np.int32).T
        return Results(np.array(self._classes), labels, answers, top5.astype(bool))

    def metrics(self) -> EvalMetrics:
        total = self._examples.total()
        predicted: Counter[str] = Counter()
        confusion: dict[str, dict[str, int]] = {name: {} for name in self._classes}
        for (truth, answer), count in sorted(self._confusion.items()):
            predicted[answer] += count
            confusion[truth][answer] = count
        results, every_row = self.results(), np.ones(total, bool)
        metrics: Metrics = dict.fromkeys(_METRICS)
        if self._confusion.total() == total:
            metrics = {name: results.metric(name, every_row) for name in _METRICS}
        sizes = sorted(self._examples.values(), reverse=True)
        baselines = sizes[0] / total, sum(sizes[:TOP_K]) / total, 1 / len(sizes)
        return EvalMetrics(
            task="classification",
            evaluated=total,
            metrics=metrics,
            baseline=baselines[0],
            details={"baseline": dict(zip(_METRICS, baselines, strict=True))},
            chance=self._chance(predicted),
            per_class=tuple(
                GroupMetrics(
                    name=name,
                    examples=self._examples[name],
                    precision=_ratio(self._confusion[name, name], predicted[name]),
                    recall=_ratio(self._confusion[name, name], self._examples[name]),
                )
                for name in self._classes
            ),
            confusion=confusion,
        )

    def _chance(self, predicted: Counter[str]) -> Metrics:
        """What a model could reach by guessing each class as often as this one predicts it."""
        total, classes = self._examples.total(), len(self._examples)
        sizes = np.array(list(self._examples.values()))
        rates = np.array([predicted[name] / total for name in self._examples])
        variance, top5 = rates * (1 - rates), min(1, TOP_K / len(self._model_classes))
        levels = (
            chance_level(sizes @ rates / total, sizes @ variance / total**2, total),
            chance_level(top5, top5 * (1 - top5) / total, total),
            chance_level(rates.mean(), (variance / sizes).sum() / classes**2, total),
        )
        return dict(zip(_METRICS, map(float, levels), strict=True))


def _ratio(count: int, total: int) -> float | None:
    return count / total if total else None
