"""Images a second from tpuline's training input, against tensorflow/tpu's preprocessing."""

import argparse
import functools
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tpuline.components.convert import convert
from tpuline.components.validate import validate
from tpuline.specs import RunSpec
from tpuline.specs.manifests import Records
from tpuline.specs.sections import resolve_recipe
from tpuline.storage.manifests import Stored
from tpuline.trainers import input_pipeline
from tpuline.trainers.classifiers.inputs import training_batches
from tpuline.trainers.workload import SINGLE_HOST

BATCH, BATCHES = 32, 60


def spec_of(
    source: Path, output: Path, preset: str, max_side: int | None = None, **train: str
) -> RunSpec:
    return RunSpec.model_validate(
        {
            **{"name": "input", "task": "classification", "preset": preset, "output": str(output)},
            "data": {"source": str(source), "max_side": max_side, "validation": 0.02},
            "train": {"batch_size": BATCH, **train},
        }
    )


def tpuline_input(spec: RunSpec, records: Stored[Records]) -> tf.data.Dataset:
    recipe = resolve_recipe(spec.model, spec.train, records.manifest)
    return training_batches(records.folder, records.manifest, recipe, SINGLE_HOST, 0)


def peer_input(preprocess: Callable[..., tf.Tensor], records: Stored[Records]) -> tf.data.Dataset:
    """The same reading, parsing, threads and batching, around the peer's function."""
    features = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "image/class/label": tf.io.FixedLenFeature((), tf.int64),
    }

    def prepare(_: tf.Tensor, example: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_single_example(example, features)
        return preprocess(parsed["image/encoded"], False), parsed["image/class/label"]

    stream = input_pipeline.for_training(records.folder, records.manifest, 0, 0)
    return stream.map(prepare, input_pipeline.PARALLEL_CALLS).batch(BATCH, True).prefetch(2)


def speed(dataset: tf.data.Dataset) -> float:
    batches = iter(dataset)
    next(batches)
    started = time.perf_counter()
    for _ in range(BATCHES):
        next(batches)
    return BATCH * BATCHES / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("peer", type=Path, help="resnet_preprocessing.py")
    parser.add_argument("--max-side", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    peer_spec = importlib.util.spec_from_file_location("peer", arguments.peer)
    peer = importlib.util.module_from_spec(peer_spec)
    peer_spec.loader.exec_module(peer)

    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "photos"), Path(scratch, "output")
        for number, path in enumerate(sorted(arguments.photos.glob("*.[jJ][pP]*[gG]"))):
            (source / str(number % 2)).mkdir(parents=True, exist_ok=True)
            (source / str(number % 2) / path.name).symlink_to(path.absolute())
        spec = functools.partial(spec_of, source, output)
        full, small = (
            convert(validate(each), each.data, output)
            for each in (spec("finetune"), spec("finetune", arguments.max_side))
        )
        datasets = {
            "peer": peer_input(peer.preprocess_for_train, full),
            "finetune": tpuline_input(spec("finetune"), full),
            "finetune, max_side": tpuline_input(spec("finetune"), small),
            "peer, max_side": peer_input(peer.preprocess_for_train, small),
            "smooth": tpuline_input(spec("finetune", preprocessing="smooth"), full),
            "resnet50 preset": tpuline_input(spec("resnet50"), full),
            "autoaugment preset": tpuline_input(spec("efficientnet-autoaugment"), full),
        }
        rounds = [
            {name: speed(dataset) for name, dataset in datasets.items()}
            for _ in range(arguments.rounds)
        ]
    for name in datasets:
        ratios = [speeds[name] / speeds["peer"] for speeds in rounds]
        print(
            f"{name}: {statistics.median(speeds[name] for speeds in rounds):,.0f} images/s, "
            f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
