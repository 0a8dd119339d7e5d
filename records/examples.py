"""The list of examples that validation hands to conversion."""

import dataclasses
import json
import os
from collections.abc import Iterable
from pathlib import Path

from tpuline.cloud import storage
from tpuline.specs.manifests import Split

_FILE = "examples.jsonl"


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    path: str
    label: str
    split: Split
    digest: str
    size: int
    width: int
    height: int
    clean_jpeg: bool

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """All that its record depends on. The source's location is no part of it."""
        return self.split, self.label, os.path.basename(self.path), self.digest


def write_examples(folder: Path, examples: Iterable[Example]) -> None:
    # The json module, unlike pydantic, keeps file names that are not UTF-8.
    with storage.replacing(folder / _FILE) as file:
        for example in examples:
            file.write(json.dumps(dataclasses.asdict(example)).encode() + b"\n")


def read_examples(folder: Path) -> list[Example]:
    with (folder / _FILE).open("rb") as file:
        return [Example(**json.loads(line)) for line in file]
