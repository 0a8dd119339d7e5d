"""Stores the features of images by their content, on a disk or in a bucket.

A folder holds the features from one backbone and one view, in files that never change. So runs
that overlap cannot harm each other, and a damaged file only costs the time to make it again.
"""

import io
import json
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from filelock import FileLock
from pydantic import TypeAdapter

from tpuline.records.parallel import ordered_map
from tpuline.specs.addresses import in_bucket
from tpuline.storage import uris
from tpuline.storage.digests import digest_bytes

# An interrupted run loses at most this much work.
_SAVE_SECONDS = 20
# In each folder: when each file was last needed, for `tpuline clean`.
_LAST_USED, _TIMES = "used.json", TypeAdapter(dict[str, float])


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
    with _one_at_a_time(folder):
        return _look_up_or_compute(folder, keys, width, compute)


def unused_since(cache: str, since: float) -> Iterator[str]:
    """The addresses of the files, or whole folders, that no run has read since that time."""
    for folder in (f"{cache}/{name}" for name in uris.contents(cache)[0]):
        names, last_used = _files(folder), _last_used(folder)
        unused = [f"{folder}/{name}" for name in names if last_used.get(name, 0) < since]
        yield from [folder] if len(unused) == len(names) else unused


def _one_at_a_time(folder: str | None) -> AbstractContextManager[object]:
    """On a disk, a search's trials wait for the one that is computing the same features."""
    return FileLock(f"{folder}/.lock") if folder and not in_bucket(folder) else nullcontext()


def _look_up_or_compute(
    folder: str | None,
    keys: np.ndarray,
    width: int,
    compute: Callable[[np.ndarray], Iterable[np.ndarray]],
) -> np.ndarray:
    unique, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    features, known = np.empty((len(unique), width), np.float32), np.zeros(len(unique), bool)
    names, used = _files(folder) if folder else [], []
    contents = ordered_map(_read, (f"{folder}/{name}" for name in names))
    for name, stored in zip(names, contents, strict=True):
        if stored:
            _, rows, stored_rows = np.intersect1d(unique, stored[0], True, return_indices=True)
            features[rows], known[rows] = stored[1][stored_rows], True
            used += [name] * bool(len(rows))

    positions = np.sort(first[~known])
    rows = inverse[positions]
    saved, done, saved_at = 0, 0, time.monotonic()
    for batch in compute(positions) if len(positions) else ():
        features[rows[done : done + len(batch)]] = batch
        done += len(batch)
        if folder and (done == len(rows) or time.monotonic() - saved_at > _SAVE_SECONDS):
            used.append(_write(folder, unique[rows[saved:done]], features[rows[saved:done]]))
            saved, saved_at = done, time.monotonic()
    assert done == len(rows)
    if folder:
        earlier = {name: when for name, when in _last_used(folder).items() if name in names}
        times = earlier | dict.fromkeys(used, time.time())
        uris.write(f"{folder}/{_LAST_USED}", json.dumps(times).encode())
    return features[inverse]


def _files(folder: str) -> list[str]:
    return [name for name in uris.contents(folder)[1] if name.endswith(".npz")]


def _last_used(folder: str) -> dict[str, float]:
    try:
        return _TIMES.validate_json(uris.read(f"{folder}/{_LAST_USED}"))
    except (FileNotFoundError, ValueError):
        return {}


def _read(uri: str) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        with np.load(io.BytesIO(uris.read(uri))) as arrays:  # Reading verifies checksums.
            return arrays["keys"], arrays["features"]
    except (EOFError, FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _write(folder: str, keys: np.ndarray, features: np.ndarray) -> str:
    """Returns the file's name."""
    name, content = f"{digest_bytes(keys.tobytes())}.npz", io.BytesIO()
    np.savez(content, keys=keys, features=features)
    uris.write(f"{folder}/{name}", content.getvalue())
    return name
