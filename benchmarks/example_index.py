"""Time and peak memory of indexing a million images, comparing indexes, and the paired test.

    python benchmarks/example_index.py [--examples N]

The examples are made up, and are generated outside the clock. Each case runs in its own process,
whose peak includes Python and its imports.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tpuline.components.gate.rules import Challenger, Rival
from tpuline.records.images.compact_hash import compact_hashes
from tpuline.records.images.examples import Example
from tpuline.records.images.splits import DEFAULT_SHARE, automatic_split
from tpuline.records.index.diff import diff_indexes
from tpuline.records.index.images import ImageRow, image_row, index_images
from tpuline.records.index.table import ExampleIndex
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.run import GateSpec
from tpuline.storage.byte_ranges import ByteRange
from tpuline.trainers.tasks.classification.results import Results

CLASSES = tuple(f"class-{n:04d}" for n in range(1000))
BLOCK = 2000
# The share of images that are replaced by new ones, and whether the rest were encoded again.
CASES = {
    "a usual week": (0.1, False),
    "all encoded again": (0.0, True),
    "all replaced": (1.0, False),
}


class Rows:
    """A dataset's rows. `making` is the time that went on inventing them."""

    def __init__(self, count: int, replaced: float = 0, encoded_again: bool = False) -> None:
        first = round(count * replaced) // BLOCK
        self._blocks, self._encoded_again = range(first, first + count // BLOCK), encoded_again
        self.making = 0.0

    def __iter__(self) -> Iterator[ImageRow]:
        for block in self._blocks:
            began, random = time.perf_counter(), np.random.default_rng(block)
            sketches = random.integers(2, 254, (BLOCK, 304), np.uint8)
            labels = random.integers(len(CLASSES), size=BLOCK).tolist()
            keys = random.bytes(32 * BLOCK)[16 * BLOCK * self._encoded_again :].hex()
            if self._encoded_again:
                sketches += random.integers(3, size=sketches.shape, dtype=np.uint8)
            examples = [
                example(block * BLOCK + n, keys[32 * n : 32 * n + 32], CLASSES[label])
                for n, label in enumerate(labels)
            ]
            self.making += time.perf_counter() - began
            for one, perceptual_hash in zip(examples, compact_hashes(sketches), strict=True):
                yield image_row(one._replace(perceptual_hash=perceptual_hash.tobytes().hex()))


def example(number: int, key: str, label: str) -> Example:
    name, split = f"IMG_{number:08d}.jpg", automatic_split(key, None, DEFAULT_SHARE)
    return Example(name, label, split, key, 0, 500, 375, True, name, key, ByteRange(name, 0))


def write_index(rows: Rows, path: Path) -> ExampleIndex:
    index = index_images(rows, DatasetInfo(task="classification", examples={}, classes=CLASSES))
    index.write(path)
    return index


def run_case(name: str, count: int, folder: Path) -> None:
    rows, began = Rows(count, *CASES[name]), time.perf_counter()
    new, old = write_index(rows, folder / "new"), ExampleIndex.read(folder / "old")
    assert old
    changes, trained_on, _ = diff_indexes(old, new, 1)
    indexed, labels = time.perf_counter(), new.column("label")[new.in_split("validation")]
    rivals = []
    for right in np.random.default_rng(0).random((2, len(labels))) < 0.8:
        scores = EvalMetrics(
            task="classification",
            evaluated=len(right),
            metrics={"top1": 0.8},
            baseline=0,
            per_class=(),
        )
        rivals.append(
            Rival(
                1,
                scores,
                Results(np.array(CLASSES), labels, np.where(right, labels, -1), right),
                trained_on,
            )
        )
    ours = Challenger(
        "top1", GateSpec(), rivals[0].scores, rivals[0].results, np.zeros(len(labels))
    )
    ours.decide(rivals[1], lambda: None)
    seconds = indexed - began - rows.making, time.perf_counter() - indexed
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    size = (folder / "new").stat().st_size / 1e6
    print(
        f"{name}: index and diff {seconds[0]:.1f} s, gate {seconds[1]:.1f} s, peak {peak:.0f} MB, "
        f"file {size:.0f} MB; {changes.counts() or 'no change'}; {trained_on.sum():,} left out"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=1_000_000)
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        run_case(arguments.case[0], arguments.examples, Path(arguments.case[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_index(Rows(arguments.examples), Path(folder, "old"))
        for name in CASES:
            subprocess.run([sys.executable, *sys.argv, "--case", name, folder], check=True)


if __name__ == "__main__":
    main()
