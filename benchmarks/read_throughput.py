"""How fast training records are read, against an earlier commit; and each serial stage's ceiling.

A serial stage is one that a single thread runs, however many cores there are. Each is timed with
next to no work around it, so its rate is the most that any host could get through it.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
import tensorflow as tf

from tpuline.records.tfrecord import frame
from tpuline.specs import TrainSpec
from tpuline.specs.manifests import Records, Shard
from tpuline.trainers import input_pipeline
from tpuline.trainers.classifiers.inputs import mixup
from tpuline.trainers.engines.jax_engine import JaxEngine
from tpuline.trainers.prefetcher import Prefetcher

BATCH, HOST_CALLS = 1024, 201
MODULE_PATHS = "trainers/reading.py", "trainers/input_pipeline.py"
MOVED_IMPORTS = {
    "Records, Shard, Split": "Records, Shard; from tpuline.specs.dataset import Split",
    "import ALL, Part": "import SINGLE_HOST as ALL, InputContext as Part",
}


def write_records(folder: Path, shards: int, each: int, size: int) -> tuple[Path, Records]:
    folder.mkdir()
    content = frame(os.urandom(size)) * each
    for number in range(shards):
        (folder / str(number)).write_bytes(content)
    fields = {"split": "train", "examples": each, "size": len(content), "digest": ""}
    listed = tuple(Shard(name=str(number), **fields) for number in range(shards))
    examples = {"train": shards * each}
    return folder, Records(task="classification", key="", examples=examples, shards=listed)


def input_pipeline_at(commit: str, folder: Path) -> types.ModuleType:
    """The module as it was at `commit`, with its imports pointed at today's names."""
    git = ["git", "-C", Path(__file__).parents[1]]
    listing = [*git, "ls-tree", "--name-only", commit, *MODULE_PATHS]
    [path] = subprocess.check_output(listing, text=True).split()
    source = subprocess.check_output([*git, "show", f"{commit}:{path}"], text=True)
    for old, new in MOVED_IMPORTS.items():
        source = source.replace(old, new)
    # AutoGraph reads a function's source, so the module has to be a file.
    (folder / "earlier_input_pipeline.py").write_text(source)
    sys.path.append(str(folder))
    return importlib.import_module("earlier_input_pipeline")


def rate(dataset: tf.data.Dataset, count: int) -> float:
    """Elements a second. Skipping them keeps Python out of the measurement."""
    started = time.perf_counter()
    next(iter(input_pipeline._without_autotune(dataset.skip(count))))
    return count / (time.perf_counter() - started)


def compare(name: str, data: tuple[Path, Records], commit: str, count: int, rounds: int) -> None:
    modules = input_pipeline_at(commit, data[0]), input_pipeline
    rates = [[rate(m.for_training(*data, 0, 0), count) for m in modules] for _ in range(rounds)]
    before, now = map(statistics.median, zip(*rates, strict=True))
    ratios = [current / earlier for earlier, current in rates]
    print(
        f"{name}: {now:,.0f} a second, {before:,.0f} at {commit}; "
        f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def serial_stages(tiny: tuple[Path, Records]) -> dict[str, Callable[[], float]]:
    image, labels = tf.zeros((8, 8, 3), tf.uint8), tf.zeros(BATCH, tf.int32)
    images, seeds = tf.stack([image] * BATCH), tf.constant([[0, 1], [2, 3]], tf.int64)
    numbers, engine = tf.data.Dataset.counter(), JaxEngine(TrainSpec(devices=8), BATCH)
    batches = tf.data.Dataset.from_tensors((images, labels)).repeat()

    def feeding() -> float:
        with Prefetcher(lambda: batches, engine.to_device, 8, 60) as prefetcher:
            prefetcher.take(1)
            started = time.perf_counter()
            for _ in range(500):
                jax.block_until_ready(prefetcher.take(1))
            return 500 * BATCH / (time.perf_counter() - started)

    def per_example(batched: tf.data.Dataset) -> float:
        return BATCH * rate(batched, 100)

    def freeing() -> float:
        large = [tf.constant(np.ones((BATCH, 224, 224, 3), np.uint8)) + 1 for _ in range(8)]
        started = time.perf_counter()
        large.clear()
        return 8 * BATCH / (time.perf_counter() - started)

    return {
        "reading and shuffling": lambda: rate(input_pipeline.for_training(*tiny, 0, 0), 500_000),
        "handing examples to the decoding threads, and batching": lambda: per_example(
            numbers.map(lambda n: (image, n), HOST_CALLS).batch(BATCH, True)
        ),
        "handing examples to mixup's threads": lambda: per_example(
            batches.flat_map(lambda *batch: mixup(batch, 10, 0.2, seeds))
        ),
        "handing batches to eight devices": feeding,
        "freeing batches of 224-pixel images": freeing,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="668eece", help="a commit")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, shards in (("110 kB records, 16 shards", 16), ("110 kB records, 1 shard", 1)):
            data = write_records(Path(scratch, name), shards, 1200, 110_000)
            compare(name, data, arguments.against, 60_000, arguments.rounds)
        tiny = write_records(Path(scratch, "tiny"), 16, 20_000, 900)
        stages = serial_stages(tiny)
        rounds = [[stage() for stage in stages.values()] for _ in range(arguments.rounds)]
        for name, rates in zip(stages, zip(*rounds, strict=True), strict=True):
            print(f"{name}: {statistics.median(rates):,.0f} a second, at least {min(rates):,.0f}")


if __name__ == "__main__":
    main()
