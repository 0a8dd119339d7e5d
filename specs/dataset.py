"""What is known about a dataset once it has been scanned."""

from collections.abc import Sequence
from typing import Any, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, SerializeAsAny, ValidationInfo, field_validator

from tpuline.specs.changes import DataChanges
from tpuline.specs.errors import Finding
from tpuline.specs.fields import FrozenModel, Manifest
from tpuline.specs.tasks import task_spec

Split = Literal["train", "validation", "test"]
# An asset, such as a vocabulary, is stored among the shards, and is downloaded with any split.
Role = Split | Literal["asset"]


class DatasetStats(FrozenModel):
    """What only one task knows about its data, such as the size of a vocabulary.

    The shards cannot be decoded without it, so a model only fits the records it was trained on.
    """

    def summary(self) -> str:
        """A few words for the terminal, such as `943 users, 1,682 items`."""
        raise NotImplementedError

    @classmethod
    def assumed(cls, data: Any, examples: int) -> Self:
        """A typical dataset's, for `plan` when it does not read the data."""
        raise NotImplementedError


S = TypeVar("S", bound=DatasetStats)


class ImageStats(FrozenModel):
    """The properties of a dataset's images that default settings depend on."""

    elongated: bool = False
    """True if many images are so wide or tall that a central square would miss half of them."""
    most_objects: int = 0
    """The largest number of objects in one image."""


class DatasetInfo(Manifest):
    """What the scan of a dataset and its records both say about it."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    task: str
    examples: dict[Split, int]
    classes: tuple[str, ...] = ()
    class_ids: tuple[int | str, ...] = ()
    """Each class's id in the source's annotations, where it has ids."""
    first_label: int = 1
    """The label that stands for `classes[0]` in a record. Existing records keep their own."""
    masks: bool = False
    stats: SerializeAsAny[DatasetStats] | None = Field(default=None, alias="facts")
    image_stats: ImageStats = ImageStats()

    @field_validator("stats", mode="before")
    @classmethod
    def _of_the_task(cls, value: object, info: ValidationInfo) -> object:
        kind = task_spec(info.data["task"]).Stats if value and "task" in info.data else None
        return kind.model_validate(value) if kind else value

    def stats_as(self, kind: type[S]) -> S:
        """`stats`, for the task's own code, which knows its class."""
        assert isinstance(self.stats, kind)
        return self.stats


def stored_labels(dataset: DatasetInfo) -> dict[str, int]:
    """The number that stands for each class in a record."""
    return number_classes(dataset.classes, dataset.class_ids, dataset.first_label)


def number_classes(
    classes: Sequence[str], ids: Sequence[int | str], first: int = 1
) -> dict[str, int]:
    """Each class's own id if all ids are integers. Otherwise they count up from `first`."""
    numbers = [class_id for class_id in ids if isinstance(class_id, int)]
    if len(numbers) != len(classes):
        numbers = [first + n for n in range(len(classes))]
    return dict(zip(classes, numbers, strict=True))


class ScanSummary(DatasetInfo):
    """The counts and findings from scanning a source. Users know it as the `inventory`."""

    fingerprint: str
    """Changes with any example's bytes, file name, class or split, and with nothing else."""
    class_counts: dict[Split, tuple[int, ...]]
    findings: tuple[Finding, ...]
    max_side: int | None = None
    hosts: int = 1
    """How many machines will read the shards."""
    tuning: bool = False
    """True if the validation split is a part of the source's training split, for a search."""
    data_changes: DataChanges | None = None
    """How the data differs from the champion's, if there is a champion."""

    def summary(self) -> str:
        info, count = task_spec(self.task).info, len(self.classes)
        parts = [
            self.stats and self.stats.summary(),
            count and f"{count:,} class{'es' * (count != 1)}",
            ", ".join(f"{size:,} {split}" for split, size in self.examples.items()),
        ]
        if self.class_counts and info.labelled_unit != info.unit:
            labelled = sum(map(sum, self.class_counts.values()))
            parts.append(f"{labelled:,} {info.labelled_unit}{' with masks' * self.masks}")
        return "; ".join(str(part) for part in parts if part)
