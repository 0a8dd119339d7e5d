"""Stores the features of images by their content, on a disk or in a bucket.

A folder holds the features from one backbone and one view, in files that never change. So runs
that overlap cannot harm each other, and a damaged file only costs the time to make it again.
"""

import io
import time
import zipfile
from collections.abc import Callable, Iterable

import numpy as np

from tpuline.records.parallel import ordered_map
from tpuline.storage import uris
from tpuline.storage.digests import digest_bytes

# An interrupted run loses at most this much work.
_SAVE_SECONDS = 20


def cached_features(
    folder: str | None,
    keys: np.ndarray,
    width: int,
    compute: Callable[[np.ndarray], Iterable[np.ndarray]],
) -> np.ndarray:
    """A row of `width` features for each of `keys`, which are hashes of the images.

    `compute` gets the positions of the images that `folder` lacks, in ascending order, and yields
    their features in batches. Without a `folder`, nothing is read or stored.
    """
    unique, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    features, known = np.empty((len(unique), width), np.float32), np.zeros(len(unique), bool)
    names = [n for n in uris.contents(folder)[1] if n.endswith(".npz")] if folder else []
    for stored in filter(None, ordered_map(_read, (f"{folder}/{name}" for name in names))):
        _, rows, stored_rows = np.intersect1d(unique, stored[0], True, return_indices=True)
        features[rows], known[rows] = stored[1][stored_rows], True

    positions = np.sort(first[~known])
    rows = inverse[positions]
    saved, done, saved_at = 0, 0, time.monotonic()
    for batch in compute(positions) if len(positions) else ():
        features[rows[done : done + len(batch)]] = batch
        done += len(batch)
        if folder and (done == len(rows) or time.monotonic() - saved_at > _SAVE_SECONDS):
            _write(folder, unique[rows[saved:done]], features[rows[saved:done]])
            saved, saved_at = done, time.monotonic()
    assert done == len(rows)
    return features[inverse]


def _read(uri: str) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        with np.load(io.BytesIO(uris.read(uri))) as arrays:  # Reading verifies checksums.
            return arrays["keys"], arrays["features"]
    except (EOFError, FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _write(folder: str, keys: np.ndarray, features: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, keys=keys, features=features)
    uris.write(f"{folder}/{digest_bytes(keys.tobytes())}.npz", content.getvalue())
