"""Image classification, in which each image has one class."""

from typing import Any

from tpuline.specs.classifier import DEFAULT_MODEL, DEFAULTS, ClassifierSpec
from tpuline.specs.export import FORMATS
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.predictions import Prediction
from tpuline.specs.report_sections import ConfusionMatrix, GroupTable, SampleGallery
from tpuline.specs.task_spec import TaskInfo, TypicalDataset

_MAX_CLASSES_IN_VERTEX_MATRIX = 50


class Classification(ClassifierSpec):
    info = TaskInfo(
        name="classification",
        default_model=DEFAULT_MODEL["name"],
        defaults=DEFAULTS,
        metrics=("top1",),
        evaluation_metrics=("top5", "balanced_accuracy"),
        hidden_when_perfect=("top5",),  # As it is with five classes or fewer.
        baseline="always answering one class",
        unit="images",
        labelled_unit="images",
        typical_dataset=TypicalDataset(1_281_167, 50_000, 110_000, classes=1000),  # ImageNet
        reads_images=True,
        prediction_columns=("label", "score", "unfamiliar"),
        export_formats=FORMATS,
        class_folders=True,
        bigtable=True,
        records_key_fields=(),
        report=(
            ConfusionMatrix(),
            GroupTable(
                "By class",
                "On the validation images.",
                "Class",
                "Images",
                {"recall": "Recall", "precision": "Precision"},
            ),
            SampleGallery(
                "Worst mistakes",
                "{count} of {wrong} wrong answers, the most confident first. A confident mistake "
                "is often a wrong label.",
                "images",
            ),
        ),
    )

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        if prediction.label is None:
            return f"{prediction.input}: no class reaches {min_score:g}"
        return super().format_prediction(prediction, min_score)

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]]:
        # With one prediction for each image, precision and recall both equal the accuracy.
        top1, top5 = evaluation.metrics.get("top1"), evaluation.metrics.get("top5")
        metrics: dict[str, Any] = {
            "confidenceMetrics": [
                {"confidenceThreshold": 0, "maxPredictions": 1, "precision": top1, "recall": top1},
                {"confidenceThreshold": 0, "maxPredictions": 5, "recall": top5},
            ]
        }
        names, rows = list(evaluation.confusion), evaluation.confusion.values()
        if len(names) <= _MAX_CLASSES_IN_VERTEX_MATRIX:
            metrics["confusionMatrix"] = {
                "annotationSpecs": [{"id": str(i), "displayName": n} for i, n in enumerate(names)],
                "rows": [[row.get(name, 0) for name in names] for row in rows],
            }
        return "classification", metrics


TASK = Classification()
