"""Reads label files with any number of classes for an image, and writes their records."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from tpuline.records import tfrecord
from tpuline.records.class_balance import Counts, why_disjoint
from tpuline.records.images import classifier_data
from tpuline.records.images.examples import Example
from tpuline.records.images.image_info import ImageInfo
from tpuline.records.images.task_data import ImageTaskData, StarterSettings
from tpuline.records.index.images import ImageRow, ParsedRecord
from tpuline.records.index.labels import Labels, PairedLabels
from tpuline.records.index.matches import Matches, match_equal
from tpuline.records.index.table import ExampleIndex, text_keys
from tpuline.records.scan import ScanResult
from tpuline.records.sources import stored_examples
from tpuline.records.sources.listing import Listing
from tpuline.records.tasks import ScanContext
from tpuline.records.tasks.multilabel.source import has_several_labels, list_images
from tpuline.records.tasks.multilabel.tags import Tags
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.tasks.multilabel import MultilabelData

_LABEL_FEATURE = "image/class/label"


class MultilabelRecords(ImageTaskData):
    init_order, labelled_unit = 1.5, "label"  # Before classification, which takes repeated rows.
    annotations_from_json = staticmethod(Tags.from_json)

    def list_files(self, data: ImageDataSpec, context: ScanContext) -> Listing:
        return list_images(cast(MultilabelData, data), context.cache)

    def is_likely(self, data: ImageDataSpec, context: ScanContext) -> bool:
        return has_several_labels(cast(MultilabelData, data), context.cache)

    def annotate(self, listing: Listing, infos: list[ImageInfo], source: str) -> list[Tags]:
        return [cast(Tags, candidate.annotations) for candidate in listing.candidates]

    def why_untrainable(
        self, source: str, classes: Sequence[str], counts: Counts, own_split: bool
    ) -> str | None:
        train, validation = sum(counts["train"]), sum(counts["validation"])
        if train and validation:
            return why_disjoint(classes, counts)
        advice = "Label more images." if own_split else "Label more, or change data.validation."
        return (
            f"data.source: {source} gives {train:,} training labels and {validation:,} validation "
            f"labels. A run needs some of each. {advice}"
        )

    def features(
        self, example: Example, image: bytes, labels: Mapping[str, int], *_: object
    ) -> tfrecord.Features:
        features = classifier_data.image_features(example, image)
        if example.labels:
            features[_LABEL_FEATURE] = [labels[name] for name in example.labels]
            features["image/class/text"] = [name.encode() for name in example.labels]
        return features

    def parse_record(self, record: bytes, class_names: Mapping[int, str]) -> ParsedRecord:
        numbers = cast(Sequence[int], tfrecord.decode_example(record).get(_LABEL_FEATURE, ()))
        return stored_examples.parse(record), "", Tags(tuple(class_names[n] for n in numbers))

    def label_columns(self, rows: Sequence[ImageRow], numbers: Mapping[str, int]) -> dict[str, Any]:
        labels = [[numbers[name] for name in row.annotations.labels] for row in rows]
        return {
            "labels": pa.array(labels, pa.list_(pa.int32())),
            "label_count": pa.array(map(len, labels), pa.int32()),
        }

    def pair_labels(self, old: ExampleIndex, new: ExampleIndex, examples: Matches) -> PairedLabels:
        """Labels of one image pair up by name. Those that are left pair up as relabelled."""
        before, after = (
            Labels(i.column("labels"), np.repeat(np.arange(len(i)), i.column("label_count")))
            for i in (old, new)
        )
        new_row_of = np.full(len(old), len(new))  # No new image has that row.
        new_row_of[examples.old] = examples.new
        old_images, new_images = new_row_of[before.rows], after.rows
        same = match_equal(
            text_keys(old.classes)[before.classes] + old_images.astype(np.uint64),
            text_keys(new.classes)[after.classes] + new_images.astype(np.uint64),
        )
        gone, appeared = same.unmatched(len(old_images), len(new_images))
        moved = match_equal(old_images[gone], new_images[appeared])
        matches = same.joined(Matches(gone[moved.old], appeared[moved.new]))
        return PairedLabels(before, after, matches, np.zeros(len(matches.old), bool))

    def starter_settings(self, scan: ScanResult, short_side: int) -> StarterSettings:
        settings = classifier_data.model_settings(scan, short_side)
        return StarterSettings(settings, "0.6  # the lowest mAP")


TASK = MultilabelRecords()
