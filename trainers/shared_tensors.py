"""Lets a finished run's checkpoint leave out the tensors that its `model.keras` holds too."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tpuline.storage.digests import digest_bytes

Groups = Mapping[str, list[np.ndarray]]
# By a checkpoint's group and by the position in it: the digest of each tensor that is left out.
Shared = dict[str, dict[int, str]]


def leave_out_shared(groups: Groups, keras_file: Path) -> Shared:
    """Replace each tensor that `keras_file` has with an empty one, in place."""
    stored, shared = _read_tensors(keras_file), Shared()
    for group, arrays in groups.items():
        for position, array in enumerate(arrays):
            if (digest := _digest(array)) in stored:
                shared.setdefault(group, {})[position] = digest
                arrays[position] = np.zeros(0, array.dtype)
    return shared


def put_back_shared(groups: Groups, shared: Shared, keras_file: Path) -> None:
    """Undo `leave_out_shared`. Raises `ValueError` if `keras_file` no longer has the tensors."""
    try:
        stored = _read_tensors(keras_file)
        for group, digests in shared.items():
            for position, digest in digests.items():
                groups[group][position] = stored[digest]
    except (KeyError, OSError, zipfile.BadZipFile):
        raise ValueError(f"its weights are in {keras_file}, which is missing or changed") from None


def _read_tensors(keras_file: Path) -> dict[str, np.ndarray]:
    import h5py

    tensors = {}

    def collect(name: str, node: object) -> None:
        if isinstance(node, h5py.Dataset):
            array = np.asarray(node[()])
            tensors[_digest(array)] = array

    with zipfile.ZipFile(keras_file) as archive:
        content = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(content) as weights:
        weights.visititems(collect)
    return tensors


def _digest(array: np.ndarray) -> str:
    return digest_bytes(f"{array.dtype}{array.shape}".encode() + array.tobytes())
