"""Finds validation images that are crops or mirror images of training images.

Features only nominate a pair, since a fixed camera's frames are close in features too. The pair is
a leak if its pixels agree after one is mirrored, shifted or scaled, and differ without that.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from tpuline.records.images.alignment import find_alignment, small_grey
from tpuline.records.images.thumbnails import stored_examples
from tpuline.specs.dataset import Split
from tpuline.specs.errors import printable
from tpuline.specs.manifests import Leak, Records
from tpuline.trainers.classifiers.familiarity import nearest, unit_rows

# A pair is nominated if it is this much closer than the image is to its tenth nearest.
_NEIGHBOURS, _MAX_DISTANCE_RATIO = 10, 0.6
_MAX_PAIRS = 1_000


def find_leaks(
    train: np.ndarray, validation: np.ndarray, folder: Path, records: Records
) -> Iterator[Leak]:
    """`train` and `validation` are the features of the splits' images, in the records' order."""
    rows, distances = nearest(unit_rows(validation), unit_rows(train), _NEIGHBOURS)
    ratios = distances[:, 0] / np.maximum(1e-6, distances[:, -1])
    closest = np.argsort(ratios)[:_MAX_PAIRS].tolist()
    pairs = {n: int(rows[n, 0]) for n in closest if ratios[n] <= _MAX_DISTANCE_RATIO}

    def read(split: Split, positions: Collection[int]) -> dict[int, tuple[str, np.ndarray]]:
        examples = stored_examples(folder, records, split, positions)
        return {n: (printable(name), small_grey(image)) for n, name, image in examples}

    originals = read("train", set(pairs.values()))
    for position, (name, image) in read("validation", pairs).items():
        other_name, other = originals[pairs[position]]
        if alignment := find_alignment(image, other):
            mirrored = alignment == "mirrored"
            yield Leak(position=position, name=name, original=other_name, mirrored=mirrored)
