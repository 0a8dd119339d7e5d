"""Scans a dataset with its task's room, and holds the result that conversion starts from."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from tpuline.records.cache import Cache
from tpuline.records.images.examples import Example, read_shards, write_examples
from tpuline.records.sources.listing import ExistingShard
from tpuline.records.tasks import ScanContext, task_data
from tpuline.specs.dataset import ScanSummary
from tpuline.specs.progress import Progress, silent
from tpuline.specs.sections import DataSpec
from tpuline.storage.byte_ranges import ByteRange
from tpuline.storage.manifests import read_manifest, write_manifest


@dataclasses.dataclass(frozen=True)
class ScanResult:
    inventory: ScanSummary
    examples: list[Example]
    """The images. Conversion writes a record for each one that is not in one of `shards`."""
    shards: Sequence[ExistingShard] = ()
    """Shards that can be trained on as they are: the user's own, or those that the scan wrote."""
    own_split: bool = dataclasses.field(default=False, compare=False)
    """True if the source says which examples are for validation."""
    finding_files: Mapping[str, ByteRange] = dataclasses.field(default_factory=dict, compare=False)
    """Where to read each image that a finding names, by its path."""
    columns: Mapping[str, str | None] = dataclasses.field(default_factory=dict, compare=False)
    """The columns that a table was read by, for `init` to write into `data.columns`."""
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """Other keys of `data` that the scan worked out, for `init` to write too."""

    def save(self, folder: Path) -> None:
        write_examples(folder, self.examples, self.shards)
        write_manifest(folder, self.inventory)

    @classmethod
    def load(cls, folder: Path) -> Self:
        inventory = read_manifest(folder, ScanSummary)
        examples = task_data(inventory.task).read_examples(folder)
        return cls(inventory, examples, tuple(read_shards(folder)))


def scan_dataset(
    data: DataSpec,
    progress: Progress = silent,
    cache: Cache | None = None,
    hosts: int = 1,
    *,
    task: str,
    evaluation_only: bool = False,
    tuning: bool = False,
    assets: Mapping[str, bytes] | None = None,
) -> ScanResult:
    """Raises `InvalidInputError` if no model can be trained and evaluated on the data.

    A validation split that holds only copies of training images is no error: it comes back empty.
    `ScanContext` describes the last three arguments.
    """
    with nullcontext(cache) if cache else Cache(max_side=data.max_side) as opened:
        context = ScanContext(task, opened, progress, hosts, evaluation_only, tuning, assets or {})
        return task_data(task).scan(data, context)
