"""Trains only the head of a frozen backbone, on cached features."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.manifests import Records
from tpuline.trainers.classifiers import inputs
from tpuline.trainers.classifiers.analysis import LabelledFeatures, analyse_features
from tpuline.trainers.classifiers.features import FeatureExtractor, Images, view_cycle
from tpuline.trainers.classifiers.network import build_head, split_network
from tpuline.trainers.workload import Batch, Finished, InputContext, TrainContext, Workload

# Features that would need more memory than this are computed at every step instead.
_MAX_FEATURE_BYTES = 4 << 30


def on_features(
    folder: Path,
    records: Records,
    recipe: ClassifierRecipe,
    multi_hot: bool,
    pixels: Workload,
    context: TrainContext,
) -> Workload:
    """The workload that trains the same head as `pixels` does, or `pixels` where it cannot."""
    examples, cycle, engine = records.examples["train"], view_cycle(recipe), context.engine
    epochs = recipe.steps * recipe.batch_size / examples
    blends_or_unfreezes = recipe.mixup or recipe.frozen_steps
    if not recipe.frozen_backbone or blends_or_unfreezes or epochs < 1 or engine.context.hosts > 1:
        return pixels
    model = pixels.build()
    backbone = split_network(model).backbone
    width = backbone.output_shape[-1]
    if 4 * width * examples * len(cycle) > _MAX_FEATURE_BYTES:
        return pixels

    # Evaluation needs the validation images' features in float32, and will find them cached.
    fast = exact = FeatureExtractor.local(backbone, recipe, context.feature_cache)
    hardware = engine.hardware
    if hardware.engine != "tensorflow" or hardware.devices > 1 or "TPU" in hardware.kind:
        fast = exact = exact.on_engine(engine, pixels.build)
    elif hardware.precision == "bfloat16":
        fast = FeatureExtractor.local(backbone, recipe, context.feature_cache, pixels.build)
    train, validation = (
        Images.read(inputs.encoded_examples(folder, records, split, multi_hot=multi_hot))
        for split in ("train", "validation")
    )
    needed = {0, *cycle[: math.ceil(epochs) if len(cycle) > 2 else None]}
    views = {view: fast.features(train, context.progress, view) for view in sorted(needed)}
    held_out = LabelledFeatures(exact.features(validation, context.progress), validation.labels)

    def build() -> keras.Model:
        keras.utils.set_random_seed(recipe.seed)
        head = build_head(recipe, len(records.classes), width)
        if recipe.warm_start:
            head.set_weights([weight.numpy() for weight in model.weights[-len(head.weights) :]])
        return head

    def finish(head: keras.Model, outputs: Sequence[Any], destination: Path) -> Finished:
        assert pixels.finish
        for ours, trained in zip(model.weights[-len(head.weights) :], head.weights, strict=True):
            ours.assign(trained)
        known = LabelledFeatures(views[0], train.labels)
        analysis = analyse_features(known, held_out, folder, records, destination)
        return pixels.finish(model, outputs, destination)._replace(analysis=analysis)

    return dataclasses.replace(
        pixels,
        build=build,
        batches=functools.partial(_training_batches, views, train.labels, recipe),
        validation=functools.partial(_validation_batches, held_out),
        freeze=None,
        finish=finish,
        head_only=True,
    )


def _training_batches(
    views: dict[int, np.ndarray],
    labels: np.ndarray,
    recipe: ClassifierRecipe,
    context: InputContext,
    step: int,
) -> Iterator[Batch]:
    """Endless batches. The seed and the step alone decide each, as a resumed run needs."""
    cycle, count, size = np.array(view_cycle(recipe)), len(labels), recipe.batch_size

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([recipe.seed, epoch]).permutation(count)

    for start in itertools.count(step * size, size):
        epochs, places = np.divmod(np.arange(start, start + size), count)
        rows = np.concatenate([order(e)[places[epochs == e]] for e in np.unique(epochs).tolist()])
        # With only a mirrored view, half of the images start from it.
        chosen = cycle[(epochs + places * (len(cycle) == 2)) % len(cycle)]
        features = views[0][rows]
        for view, stored in views.items():
            features[chosen == view] = stored[rows[chosen == view]]
        yield features, labels[rows]


def _validation_batches(
    held_out: LabelledFeatures, context: InputContext, size: int
) -> Iterable[Batch]:
    count = len(held_out.labels)
    for start in range(0, count, size):
        rows = np.arange(start, start + size)
        features, labels = (array[rows % count] for array in held_out)
        yield features, (labels, rows < count)
