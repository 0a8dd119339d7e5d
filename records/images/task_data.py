"""The base for tasks on images, which share their scan, their shard layout and their index."""

import statistics
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tpuline.records.class_balance import Counts
from tpuline.records.images.examples import NO_ANNOTATIONS, Example, ImageAnnotations, read_examples
from tpuline.records.images.image_info import ImageInfo
from tpuline.records.images.scan import scan_images
from tpuline.records.index.images import (
    ImageRow,
    ParsedRecord,
    image_row,
    index_images,
    stored_rows,
)
from tpuline.records.index.table import ExampleIndex
from tpuline.records.scan import ScanResult
from tpuline.records.shard_plan import plan_shards
from tpuline.records.shard_reader import shard_by_shard
from tpuline.records.sources.listing import Listing
from tpuline.records.tasks import OWN_SPLIT_COMMENT, ScanContext, Starter, TaskData, task_data
from tpuline.records.tfrecord import Features
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.manifests import Records
from tpuline.storage.byte_ranges import ByteRangeReader
from tpuline.storage.stores import Store

_SHARE_SETTING = "  validation: 0.2  # the share held out, chosen by each file's content\n"
_MAX_BAD_SETTING = "  max_bad: 0.05  # the share of images that may be unreadable\n"


class StarterSettings(NamedTuple):
    """For `init`: the YAML that chooses a model, and the last two fields of `Starter`."""

    model: str
    gate_min: str
    gate: str = ""


class ImageTaskData(TaskData[ImageDataSpec]):
    """A subclass implements `list_files`, whose `candidates` are the images, and these methods."""

    labelled_unit = "image"
    """What the class counts count, in the singular."""
    can_tune = True

    @abstractmethod
    def why_untrainable(
        self, source: str, classes: Sequence[str], counts: Counts, own_split: bool
    ) -> str | None:
        """An error message if these class counts are too small to train and evaluate on."""

    @abstractmethod
    def features(
        self,
        example: Example,
        image: bytes,
        labels: Mapping[str, int],
        with_masks: bool,
        reader: ByteRangeReader,
    ) -> Features:
        """An example's record. `image` is its JPEG, and `labels` has each class's number."""

    @abstractmethod
    def parse_record(self, record: bytes, class_names: Mapping[int, str]) -> ParsedRecord:
        """Read back as much of a record as the index needs."""

    @abstractmethod
    def label_columns(self, rows: Sequence[ImageRow], numbers: Mapping[str, int]) -> dict[str, Any]:
        """The index's Arrow columns for the labels of `rows`. `numbers` gives class positions."""

    @abstractmethod
    def starter_settings(self, scan: ScanResult, short_side: int) -> StarterSettings: ...

    def annotate(
        self, listing: Listing, infos: list[ImageInfo], source: str
    ) -> Sequence[ImageAnnotations]:
        """Each candidate's annotations, once it is decoded. It may set a `problem` in `infos`."""
        return [NO_ANNOTATIONS] * len(infos)

    def annotations_from_json(self, stored: Any) -> ImageAnnotations:
        return NO_ANNOTATIONS

    def scan(self, data: ImageDataSpec, context: ScanContext) -> ScanResult:
        return scan_images(self, data, context)

    def read_examples(self, folder: Path) -> list[Example]:
        return read_examples(folder, self.annotations_from_json)

    def recognise(self, data: ImageDataSpec, context: ScanContext) -> Starter:
        scan = self.scan(data, context)
        side = round(statistics.median(min(e.width, e.height) for e in scan.examples))
        description = (
            f"{len(scan.examples):,} images in {scan.inventory.summary().partition(';')[0]}, "
            f"typically {side} pixels on the short side"
        )
        split = OWN_SPLIT_COMMENT if scan.own_split else _SHARE_SETTING
        model, gate_min, gate = self.starter_settings(scan, side)
        return Starter(scan, description, split + _MAX_BAD_SETTING + model, gate_min, gate)

    def sample(self, scan: ScanResult, max_examples: int) -> ScanResult:
        """Evenly spaced examples. A class keeps its number even if the sample has none of it."""
        sample, sizes, class_counts = [], {}, {}
        for split in scan.inventory.examples:
            examples = [example for example in scan.examples if example.split == split]
            examples = [example for example in examples if example.labels] or examples
            count = sizes[split] = min(max_examples, len(examples))
            kept = [examples[n * len(examples) // count] for n in range(count)]
            labels = Counter(name for example in kept for name in example.labels)
            class_counts[split] = tuple(labels[name] for name in scan.inventory.classes)
            sample += kept
        update = {"examples": sizes, "class_counts": class_counts}
        return ScanResult(scan.inventory.model_copy(update=update), sample)

    def index_scan(self, scan: ScanResult, data: ImageDataSpec, ordered: bool) -> ExampleIndex:
        rows = map(image_row, _in_record_order(scan, data.seed) if ordered else scan.examples)
        return index_images(rows, scan.inventory, data.duplicates == "near", self.label_columns)

    def index_records(self, folder: Path, records: Records, store: Store) -> ExampleIndex:
        parts = shard_by_shard(folder, records, store)
        rows = (row for part in parts for row in stored_rows(folder, part, self.parse_record))
        return index_images(rows, records, label_columns=self.label_columns)


def image_task_data(task: str) -> ImageTaskData:
    """The `TaskData` of a task on images."""
    data = task_data(task)
    assert isinstance(data, ImageTaskData)
    return data


def _in_record_order(scan: ScanResult, seed: int) -> Iterator[Example]:
    in_place: dict[str, list[Example]] = defaultdict(list)
    for example in scan.examples if scan.shards else ():
        in_place[example.place.uri].append(example)
    for shard in plan_shards(scan, seed):
        if shard.existing:
            yield from sorted(in_place[shard.existing.uri], key=lambda example: example.place.start)
        yield from shard.examples
