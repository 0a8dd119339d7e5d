"""Finds the cache entries that no kept run needs."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from tpuline.records.cache import COPIES, forget_images, other_image_caches
from tpuline.records.index.table import ExampleIndex
from tpuline.storage import uris
from tpuline.storage.workspace import INDEX_FILE, Workspace
from tpuline.trainers.classifiers.feature_cache import unused_since


def stale_entries(workspace: Workspace, max_side: int | None, since: float) -> Iterator[str]:
    """The addresses of entries that were last used before `since`, or for another `max_side`."""
    yield from unused_since(workspace.feature_cache, since)
    yield from map(workspace.store.address, other_image_caches(workspace, max_side))
    for name in uris.contents(str(workspace.cache / COPIES))[0]:
        if os.path.getmtime(folder := workspace.cache / COPIES / name) < since:
            yield str(folder)


def forget_old_images(
    workspace: Workspace, max_side: int | None, removed: Collection[str], kept: Collection[str]
) -> None:
    """Drop what the cache knows of the images that only the `removed` records have."""

    def image_keys(records: Collection[str]) -> np.ndarray:
        keys = np.zeros(0, np.uint64)
        for folder in map(workspace.records, records):
            path = Path(workspace.store.download(folder, [INDEX_FILE]), INDEX_FILE)
            if (index := ExampleIndex.read(path)) and index.has("perceptual_hash"):
                keys = np.union1d(keys, index.column("key"))
        return keys

    if len(old := image_keys(removed)) and len(gone := np.setdiff1d(old, image_keys(kept))):
        forget_images(workspace, max_side, {f"{key:016x}" for key in gone.tolist()})
