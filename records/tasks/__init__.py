"""What a task's room in `records/` provides: how its data is found, checked, stored and indexed.

A room seldom subclasses `TaskData` itself. `ImageTaskData` in `images/task_data.py` is the base for
tasks on images, and `PreparedTaskData` in `prepared_shards.py` is the base for all others.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from tpuline.specs.data import BaseDataSpec
from tpuline.specs.errors import Finding
from tpuline.specs.manifests import Records
from tpuline.specs.progress import Progress, silent
from tpuline.specs.tasks import load_room, task_spec

if TYPE_CHECKING:  # Serving imports a room's constants, and has no use for these.
    import numpy as np

    from tpuline.records.cache import Cache
    from tpuline.records.images.examples import Example
    from tpuline.records.index.labels import PairedLabels
    from tpuline.records.index.matches import Matches
    from tpuline.records.index.table import ExampleIndex
    from tpuline.records.scan import ScanResult
    from tpuline.records.sources.listing import Listing
    from tpuline.storage.stores import Store

D = TypeVar("D", bound=BaseDataSpec)
OWN_SPLIT_COMMENT = "  # The source's own validation split is used.\n"


class ScanContext(NamedTuple):
    task: str
    cache: Cache
    progress: Progress = silent
    hosts: int = 1
    """How many machines will read the shards."""
    evaluation_only: bool = False
    """If true, every example goes to the validation split."""
    tuning: bool = False
    """If true, only the training split is used, and a part of it is held out for validation."""
    assets: Mapping[str, bytes] = MappingProxyType({})
    """The champion's `warm_start_assets` by name, to use in place of new ones."""


class Starter(NamedTuple):
    """A task's part of the spec that `tpuline init` writes."""

    scan: ScanResult
    description: str
    """What the data is, for the spec's first line."""
    settings: str
    """The YAML between `data.source` and `gate`. It may start with more keys of `data`."""
    gate_min: str
    """A value for `gate.min` and its comment, such as `20  # the lowest BLEU`."""
    gate: str = ""
    """More lines of the `gate` section."""


class TaskData(ABC, Generic[D]):
    """A task's room in `records/`. `D` is the class of the task's `data` section."""

    init_order: float | None = None
    """`init` tries tasks in this order. If None, it tries this one only when --task names it."""
    init_fallback = False
    """True if any folder could be this task's data, so that its errors are the least telling."""
    label_name = "label"
    """What messages call an example's label."""
    warm_start_assets: tuple[str, ...] = ()
    """The assets that say what a model's rows stand for. Exports keep them, for warm starts."""
    reuses_assets = False
    """True if a warm start's scan gets the champion's, as `ScanContext.assets`."""
    can_tune = False
    """True if `scan` follows `ScanContext.tuning`."""

    @abstractmethod
    def list_files(self, data: D, context: ScanContext) -> Listing:
        """Find the files that a scan would read."""

    @abstractmethod
    def scan(self, data: D, context: ScanContext) -> ScanResult:
        """Read and check every example. Raises `InvalidInputError` if they cannot be used."""

    @abstractmethod
    def sample(self, scan: ScanResult, max_examples: int) -> ScanResult:
        """The same scan with at most `max_examples` in each split, for a smoke test."""

    @abstractmethod
    def index_scan(self, scan: ScanResult, data: D, ordered: bool) -> ExampleIndex:
        """The index of a scan. If `ordered`, validation rows are in the order of the records."""

    def index_records(self, folder: Path, records: Records, store: Store) -> ExampleIndex | None:
        """Rebuild a lost index from the shards, if the task can. `store` downloads them."""
        return None

    def check_recipe(self, scan: ScanResult, data: D, recipe: Any) -> Iterable[Finding]:
        """Warnings about examples that the recipe cannot use. Raises if it can use none."""
        return ()

    def is_likely(self, data: D, context: ScanContext) -> bool:
        """False makes `init` skip this task, unless --task names it."""
        return True

    def recognise(self, data: D, context: ScanContext) -> Starter:
        """Scan `data` for `init`. Raises `OtherTaskError` if it is not this task's kind of data."""
        scan, metric = self.scan(data, context), task_spec(context.task).info.metrics[0]
        return Starter(scan, scan.inventory.summary(), "", f"0  # the lowest {metric}")

    def read_examples(self, folder: Path) -> list[Example]:
        """The examples that `ScanResult.save` wrote, if the task's scans list any."""
        return []

    def label_keys(self, index: ExampleIndex) -> np.ndarray:
        """A number for each row's label, which tells apart two rows that have the same key."""
        return index.column("target")

    def pair_labels(self, old: ExampleIndex, new: ExampleIndex, examples: Matches) -> PairedLabels:
        """Pair the labels of two indexes, given which of their examples are the same."""
        from tpuline.records.index.labels import pair_one_label_each

        return pair_one_label_each(old, new, examples)


def task_data(task: str) -> TaskData[Any]:
    room: TaskData[Any] = load_room(task, "records")
    return room


def yaml_scalar(text: str) -> str:
    """`text` as a value in a starter spec, in quotes if it needs them."""
    plain = re.fullmatch(r"[A-Za-z./][\w./-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
