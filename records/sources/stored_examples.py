"""Parses examples that are already serialised, in a shard or a Bigtable row, and lists them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol, cast

from tpuline.records.sources.listing import (
    Candidate,
    Listing,
    Numbering,
    OtherTaskError,
    class_name,
)
from tpuline.records.sources.tree import File
from tpuline.records.tfrecord import OtherSchemaError, decode_example
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError, join_some
from tpuline.specs.image_sections import ImageDataSpec

# The first of each is what training reads. The others are Kaggle's and TFDS's.
_IMAGE_FEATURES = ("image/encoded", "image", "image_raw")
LABEL_FEATURES = ("image/class/label", "label", "class", "target")
_NAME_FEATURES = ("image/filename", "file_name", "image_name", "id")
_ID_FEATURES = ("id", "image_id", "image/id", "image_name")
_IMAGENET_CLASSES = 1000
_MAX_CLASSES = 1_000_000


class StoredImage(Protocol):
    """Where a record's image is. A task's parser returns one, as a named tuple of JSON values."""

    @property
    def start(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def file_name(self) -> str: ...


class StoredExample(NamedTuple):
    start: int
    """Where the image's bytes begin."""
    size: int
    label: int | None
    class_name: str
    file_name: str
    other_features: str = ""
    """Its features' names, if they are not the ones that training reads."""


class KnownClasses(NamedTuple):
    """Classes that are listed outside the records."""

    origin: str
    names: dict[int, str]


def parse(
    record: bytes,
    offset: int = 0,
    image_feature: str | None = None,
    label_feature: str | None = None,
) -> StoredExample:
    features = decode_example(record)

    def present(names: Sequence[str], kind: type) -> list[str]:
        return [n for n in names if len(features.get(n, ())) == 1 and type(features[n][0]) is kind]

    def text(*names: str) -> str:
        spans = (cast(slice, features[name][0]) for name in present(names, slice))
        return record[next(spans, slice(0))].decode(errors="surrogateescape")

    images = present([image_feature] if image_feature else _IMAGE_FEATURES, slice)
    labels = present([label_feature] if label_feature else LABEL_FEATURES, int)
    is_standard = images[:1] + labels[:1] == [_IMAGE_FEATURES[0], LABEL_FEATURES[0]]
    others = "" if is_standard else join_some(sorted(features), 12) or "none"
    if not images:
        raise OtherSchemaError(
            f"it needs one {image_feature or _IMAGE_FEATURES[0]}, and its features are {others}; "
            "if one of them is the image, name it in data.columns.path"
        )
    image, values = (
        cast(slice, features[images[0]][0]),
        {cast(int, features[n][0]) for n in labels[: 1 if is_standard else None]},
    )
    label = values.pop() if len(values) == 1 else None
    name = (text("image/class/synset") or text("image/class/text")) if is_standard else ""
    file_name = text(*_NAME_FEATURES[: 1 if is_standard else None])
    return StoredExample(
        offset + image.start, image.stop - image.start, label, name, file_name, others
    )


def find_id(record: bytes) -> str | None:
    """The id that a competition's or a dataset's record gives its example."""
    features = decode_example(record)
    for value in (values[0] for name in _ID_FEATURES if (values := features.get(name))):
        return record[value].decode(errors="replace") if isinstance(value, slice) else str(value)
    return None


_Record = tuple[File, Split, StoredExample]


def add_stored_examples(
    listing: Listing,
    source: str,
    records: Sequence[_Record],
    data: ImageDataSpec,
    known: KnownClasses,
) -> None:
    """Add existing records as candidates, and work out how their labels number the classes.

    A wrong guess would shift every class.
    """
    listing.used |= {"first_label", "classes"}
    if any(example.other_features and example.label is not None for *_, example in records):
        listing.shards = []  # They are written again, with the features that training reads.
    by_split: dict[Split, set[int]] = {}
    for file, split, example in records:
        if example.label is None and split != "test":
            raise OtherTaskError(
                f"{file.path}: it is not clear which of its features is the label: "
                f"{example.other_features}. Name the one that holds a whole number in "
                "data.columns.label, or check the spec's task."
            )
        by_split.setdefault(split, set()).add(_label(example))
    test_labels = by_split.get("test", set())
    if len(test_labels) == 1 and not test_labels & by_split.get("train", set()):
        detail = "the test records have no label, or only one that is not a training class"
        listing.ignore(source, "no_label", detail)
        listing.shards = [shard for shard in listing.shards if shard.split != "test"]
        records = [record for record in records if record[1] != "test"]
        del by_split["test"]
    if "train" not in by_split:
        raise InvalidInputError(f"data.source: {source} has no training record. Write it again.")
    names = _stored_names(records)
    if not names:
        _check_not_shifted(source, by_split)
    labels = set.union(*by_split.values())
    if known.names and data.first_label is None and data.classes is None:
        first, reason = min(1, *known.names), f"{known.origin} says so"
        count, names = max(known.names) - first + 1, known.names
    else:
        first, reason = _first_label(source, labels, data)
        count = data.classes or max(labels) - first + 1
        names = known.names if min(known.names, default=None) == first else names
    for file, _, example in records:
        if not first <= _label(example) < first + min(count, _MAX_CLASSES):
            raise InvalidInputError(
                f"{file.path}: its label, {_label(example):,}, is not among {count:,} classes that "
                f"start at {first}. Correct the record, data.first_label or data.classes."
            )
    listing.numbering = Numbering(first, _class_names(names, labels, first, count))
    background = (
        ", of which 0 is background" if listing.numbering.classes[0] == "background" else ""
    )
    detail = (
        f"labels run from {min(labels):,} to {max(labels):,}, and are read as {first}-based with "
        f"{count:,} classes{background}: {reason}"
    )
    listing.warn(source, "label_numbering", detail)
    classes = listing.numbering.classes
    listing.candidates.extend(
        Candidate(file, classes[_label(example) - first], split, example.file_name)
        for file, split, example in records
    )


def _label(example: StoredExample) -> int:
    return -1 if example.label is None else example.label


def _first_label(source: str, labels: set[int], data: ImageDataSpec) -> tuple[int, str]:
    low, high = min(labels), max(labels)
    if data.first_label is not None:
        return data.first_label, "data.first_label says so"
    if low <= 0:
        return 0, "label 0 occurs"
    if data.classes == high:
        return 1, "the highest label equals data.classes"
    if data.classes == _IMAGENET_CLASSES + 1:
        return 0, "ImageNet's 1,001 classes leave label 0 unused"
    if data.classes is None and high == _IMAGENET_CLASSES:
        return 1, "as in ImageNet's records, 1,000 occurs and 0 does not"
    if data.classes is None and len(labels) == high != _IMAGENET_CLASSES - 1:
        return 1, "every label from 1 up occurs, and 0 does not"
    raise InvalidInputError(
        f"data.first_label: in {source}, {len(labels):,} labels between {low:,} and {high:,} "
        "occur, so it cannot be told whether the first class is 0 or 1. Set data.first_label, and "
        "data.classes if there are more classes than the highest label shows."
    )


def _stored_names(records: Sequence[_Record]) -> dict[int, str]:
    first: dict[int, tuple[str, File]] = {}
    for file, _, example in records:
        if not example.class_name:
            continue
        name, earlier = first.setdefault(_label(example), (example.class_name, file))
        if name != example.class_name:
            raise InvalidInputError(
                f"{file.path}: label {example.label} is '{example.class_name}' here and '{name}' "
                f"in {earlier.path}, so the records were numbered in different ways. Write all "
                "splits with one list of classes."
            )
    return {label: class_name(name, file.path) for label, (name, file) in first.items()}


def _check_not_shifted(source: str, by_split: dict[Split, set[int]]) -> None:
    train = by_split["train"]
    for split, labels in by_split.items():
        if len(train) > 1 and any({label + step for label in labels} == train for step in (-1, 1)):
            raise InvalidInputError(
                f"data.source: in {source}, the train labels are "
                f"{join_some(map(str, sorted(train)))} and the {split} labels are "
                f"{join_some(map(str, sorted(labels)))}, so one split is shifted by 1. Write all "
                "splits with one list of classes."
            )


def _class_names(names: dict[int, str], used: set[int], first: int, count: int) -> tuple[str, ...]:
    """A name for each label: the stored name or the number, with the number added to a repeat."""
    if first == 0 and 0 not in used and count == _IMAGENET_CLASSES + 1:
        names = {0: "background", **names}
    by_label = {label: names.get(label, str(label)) for label in range(first, first + count)}
    uses = Counter(by_label.values())
    return tuple(name if uses[name] == 1 else f"{name} ({n})" for n, name in by_label.items())
