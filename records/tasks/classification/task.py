"""Reads class folders and label files, and writes the records of `imagenet_to_gcs.py`."""

from collections.abc import Mapping, Sequence

import numpy as np

from tpuline.records.class_balance import Counts, why_disjoint
from tpuline.records.images import classifier_data
from tpuline.records.images.examples import NO_ANNOTATIONS, Example
from tpuline.records.images.task_data import ImageTaskData, StarterSettings
from tpuline.records.index.images import ParsedRecord, class_column
from tpuline.records.index.table import ExampleIndex, text_keys
from tpuline.records.scan import ScanResult
from tpuline.records.sources import stored_examples
from tpuline.records.sources.classification_source import list_source
from tpuline.records.sources.listing import Listing
from tpuline.records.tasks import ScanContext
from tpuline.records.tfrecord import Features
from tpuline.specs.image_sections import ImageDataSpec

_BALANCED_GATE = "  metric: balanced_accuracy  # top1 would hardly notice the rare classes\n"


class ClassificationRecords(ImageTaskData):
    init_order, init_fallback = 2, True  # After detection, since any folders could be classes.
    label_columns = staticmethod(class_column)

    def list_files(self, data: ImageDataSpec, context: ScanContext) -> Listing:
        return list_source(data, context.cache, context.progress)

    def why_untrainable(
        self, source: str, classes: Sequence[str], counts: Counts, own_split: bool
    ) -> str | None:
        if len(classes) < 2:
            has = f"one class, {classes[0]}" if classes else "no class"
            return (
                f"data.source: {source} has {has}, and a classifier needs two. Name the folder "
                "that directly holds the class folders, or a label file."
            )
        train, validation = counts["train"], counts["validation"]
        trained_classes = sum(map(bool, train))
        if trained_classes < 2 or not any(validation):
            advice = "Add images." if own_split else "Add images, or change data.validation."
            return (
                f"data.source: {source} gives {sum(train):,} training images in {trained_classes} "
                f"classes and {sum(validation):,} validation images. A run needs two classes to "
                f"train on and an image to evaluate on. {advice}"
            )
        return why_disjoint(classes, counts)

    def features(
        self, example: Example, image: bytes, labels: Mapping[str, int], *_: object
    ) -> Features:
        return {
            **classifier_data.image_features(example, image),
            "image/class/label": labels[example.label],
            "image/class/synset": example.label.encode(),
        }

    def parse_record(self, record: bytes, class_names: Mapping[int, str]) -> ParsedRecord:
        example = stored_examples.parse(record)
        assert example.label is not None
        return example, class_names[example.label], NO_ANNOTATIONS

    def label_keys(self, index: ExampleIndex) -> np.ndarray:
        keys: np.ndarray = text_keys(index.classes)[index.column("label")]
        return keys

    def starter_settings(self, scan: ScanResult, short_side: int) -> StarterSettings:
        settings = classifier_data.model_settings(scan, short_side)
        if classifier_data.has_very_rare_classes(scan):
            return StarterSettings(settings, "0.8  # the lowest balanced accuracy", _BALANCED_GATE)
        return StarterSettings(settings, "0.8  # the lowest top-1 accuracy")


TASK = ClassificationRecords()
