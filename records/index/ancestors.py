"""The examples that a model's ancestors were trained on. The gate leaves them out.

An ancestor is a model whose weights it started from, directly or through others.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.records.index.diff import find_trained_on
from tpuline.records.index.matches import match_examples
from tpuline.records.index.table import ExampleIndex
from tpuline.specs.errors import TpulineError
from tpuline.storage.workspace import ANCESTORS_FILE, INDEX_FILE

_IMAGE_COLUMNS = ("name", "group", "perceptual_hash")


def index_ancestors(parents: Iterable[Path]) -> ExampleIndex | None:
    """The training rows of the exports `parents` and of their ancestors. None if none is known."""
    paths = [parent / name for parent in parents for name in (INDEX_FILE, ANCESTORS_FILE)]
    indexes = [_read(path) for path in paths if path.exists()]
    if not indexes:
        return None
    columns = ["key", "split", *(_IMAGE_COLUMNS if indexes[0].has("perceptual_hash") else ())]
    table = pa.concat_tables(
        pa.concat_tables(index.batches(*columns)).filter(index.in_split("train"))
        for index in indexes
    )
    _, first = np.unique(table["key"].to_numpy(), return_index=True)
    return ExampleIndex.build(indexes[0].task, [table.take(first)])


def seen_by_ancestors(export: Path, index: ExampleIndex) -> np.ndarray:
    """For each validation example of `index`, True if an ancestor of `export` was trained on it."""
    if not (export / ANCESTORS_FILE).exists():
        return np.zeros(index.in_split("validation").sum(), bool)
    ancestors = _read(export / ANCESTORS_FILE)
    matches = match_examples(ancestors, index, lambda rows: np.zeros(len(rows), np.uint64))
    return find_trained_on(ancestors, index, matches)


def _read(path: Path) -> ExampleIndex:
    if (index := ExampleIndex.read(path)) is None:
        raise TpulineError(f"{path} is damaged. Restore it.")
    return index
