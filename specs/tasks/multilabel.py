"""Multi-label classification, in which an image has any number of classes."""

from typing import Any

from pydantic import field_validator

from tpuline.specs.classifier import DEFAULT_MODEL, DEFAULTS, ClassifierSpec
from tpuline.specs.export import FORMATS
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.predictions import Prediction
from tpuline.specs.report_sections import GroupTable, SampleGallery
from tpuline.specs.task_spec import TaskInfo, TypicalDataset

# A spec's values are trimmed, so these separators are spelt out.
SEPARATOR_WORDS = {"space": " ", "none": ""}


class MultilabelData(ImageDataSpec):
    label_separator: str | None = None
    """The characters between a cell's labels, such as ;, or space, or none. Unset: worked out."""

    @field_validator("label_separator")
    @classmethod
    def _word_or_punctuation(cls, value: str | None) -> str | None:
        if value and value not in SEPARATOR_WORDS and any(map(str.isalnum, value)):
            raise ValueError(
                f"'{value}' is not a separator. Write one such as ;, or space or none."
            )
        return value


class Multilabel(ClassifierSpec):
    info = TaskInfo(
        name="multilabel",
        default_model=DEFAULT_MODEL["name"],
        defaults=DEFAULTS,
        metrics=("map",),
        evaluation_metrics=("f1",),
        baseline="giving every image every label",
        unit="images",
        labelled_unit="labels",
        typical_dataset=TypicalDataset(118_287, 5_000, 160_000, classes=80),  # COCO
        reads_images=True,
        prediction_columns=("labels", "unfamiliar"),
        export_formats=FORMATS,
        report=(
            GroupTable(
                "By class",
                "On the validation images. A class is predicted from its threshold up.",
                "Class",
                "Images",
                {
                    **{"ap": "AP", "f1": "F1", "recall": "Recall", "precision": "Precision"},
                    "threshold": "Threshold",
                },
            ),
            SampleGallery(
                "Worst mistakes",
                "The {count} images with the most confident mistakes. A confident mistake is often "
                "a wrong or missing label.",
                "images",
            ),
        ),
    )
    Data = MultilabelData

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        labels = ", ".join(f"{one.label} ({one.score:.3f})" for one in prediction.labels or ())
        return f"{prediction.input}: {labels or 'no label'}"

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]]:
        return "classification", {"auPrc": evaluation.metrics.get("map")}


TASK = Multilabel()
