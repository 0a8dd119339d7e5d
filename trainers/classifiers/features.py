"""Runs a frozen backbone once for each image and view, through the feature cache.

A *view* is one way to turn an image into the network's input. View 0 is evaluation's. The others
are augmented, with random numbers that come from the image's content, so they can be cached too.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
import xxhash

from tpuline.records.parallel import ordered_map
from tpuline.specs.architectures import BACKBONES, VisionTransformer
from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.progress import Progress, ProgressEvent
from tpuline.specs.train import Precision
from tpuline.storage.digests import key_of, new_digest
from tpuline.trainers import fused_norms, input_pipeline
from tpuline.trainers.backbones.vit_inference import class_token_function
from tpuline.trainers.classifiers import inputs
from tpuline.trainers.classifiers.feature_cache import cached_features
from tpuline.trainers.classifiers.network import split_network
from tpuline.trainers.classifiers.preprocessing import eval_crop
from tpuline.trainers.engines import Engine
from tpuline.trainers.engines.tensorflow_engine import forward_step
from tpuline.trainers.train_step import ForwardStep, computing_in

# Raise it when the same weights and settings would give other features.
_FEATURES_VERSION = 1
_VIEW_FIELDS = {"image_size", "centre_crop", "whole_image", "preprocessing"}
_AUGMENT_FIELDS = {"min_crop_area", "flip", "augment", "randaugment", "seed"}
_AUGMENTED_VIEWS = 4
_LOCAL_BATCH, _BATCH_PER_DEVICE = 16, 32
# Several batches at once keep the cores busier than one does, between its matrix products.
_LOCAL_STREAMS = min(4, os.cpu_count() or 1)


def view_cycle(recipe: ClassifierRecipe) -> tuple[int, ...]:
    """The views that training sees of an image, one in each epoch, over and over."""
    if _is_random(recipe):
        return (*range(1, 1 + _AUGMENTED_VIEWS), 0)
    return (0, 1) if recipe.flip else (0,)


def _is_random(recipe: ClassifierRecipe) -> bool:
    return recipe.min_crop_area < 1 or bool(recipe.augment)


class Images(NamedTuple):
    """The images of one split."""

    examples: tf.data.Dataset
    keys: np.ndarray
    """A 64-bit hash of each image's file."""
    labels: np.ndarray

    @classmethod
    def read(cls, examples: tf.data.Dataset) -> Self:
        """`examples` are pairs of an encoded image and its labels."""
        keys: list[int] = []
        labels = []
        for files, batch_labels in examples.batch(64).prefetch(2).as_numpy_iterator():
            keys += map(xxhash.xxh3_64_intdigest, files)
            labels.append(batch_labels)
        return cls(examples, np.array(keys, np.uint64).view(np.int64), np.concatenate(labels))


@dataclasses.dataclass
class FeatureExtractor:
    backbone: keras.Model
    recipe: ClassifierRecipe
    cache: str | None
    """The address of the feature cache."""
    arithmetic: tuple[str, Precision]
    """The device and the precision. Features are shared only where both are the same."""
    compile: Callable[[], Callable[[tf.Tensor], Any]]
    """Makes the function from a batch of pixels to features. A full cache never calls it."""
    batch_size: int = _LOCAL_BATCH
    streams: int = _LOCAL_STREAMS

    @classmethod
    def local(
        cls,
        backbone: keras.Model,
        recipe: ClassifierRecipe,
        cache: str | None,
        in_bfloat16: Callable[[], keras.Model] | None = None,
    ) -> Self:
        """On TensorFlow's default device: in float32, unless `in_bfloat16` builds the network."""
        precision: Precision = "bfloat16" if in_bfloat16 else "float32"

        def compile() -> Any:
            shape = tf.TensorSpec((_LOCAL_BATCH, *backbone.input_shape[1:]))
            architecture = BACKBONES[recipe.architecture]
            if isinstance(architecture, VisionTransformer):
                function = class_token_function(backbone, architecture, precision)
                return function.get_concrete_function(shape)
            with computing_in(precision):
                network = split_network(in_bfloat16()).backbone if in_bfloat16 else backbone
            with fused_norms.in_bfloat16(network):
                return forward_step(network).get_concrete_function(shape)

        device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        return cls(backbone, recipe, cache, (device, precision), compile)

    def on_engine(self, engine: Engine, build: Callable[[], keras.Model]) -> Self:
        """The same extractor, on all the devices of a training engine with one host."""
        hardware = engine.hardware

        def compile() -> Callable[[tf.Tensor], Any]:
            with engine.scope(), computing_in(hardware.precision):
                steps = engine.compile(ForwardStep(split_network(build()).backbone))
            return lambda pixels: steps.eval_step(engine.to_device((pixels, ())))

        return dataclasses.replace(
            self,
            arithmetic=(f"{hardware.engine} on {hardware.kind}", hardware.precision),
            compile=compile,
            batch_size=_BATCH_PER_DEVICE * hardware.devices,
            streams=1,
        )

    def features(self, images: Images, progress: Progress, view: int = 0) -> np.ndarray:
        def compute(positions: np.ndarray) -> Iterator[np.ndarray]:
            batches, done = self._batches(images, positions, view), 0
            for batch in ordered_map(self._function, batches, self.streams):
                rows = np.asarray(batch, np.float32)[: len(positions) - done]
                done += len(rows)
                progress(ProgressEvent("extracting features", done, len(positions), "images"))
                yield rows

        fields = _VIEW_FIELDS | (_AUGMENT_FIELDS if view and _is_random(self.recipe) else set())
        settings = self.recipe.model_dump(include={"architecture", "norm_epsilon", *fields})
        key = key_of(_FEATURES_VERSION, self._weights_digest, self.arithmetic, settings, view)
        folder = self.cache and f"{self.cache}/{key}"
        return cached_features(folder, images.keys, self.backbone.output_shape[-1], compute)

    @functools.cached_property
    def _function(self) -> Callable[[tf.Tensor], Any]:
        return self.compile()

    @functools.cached_property
    def _weights_digest(self) -> str:
        digest = new_digest()
        for weight in self.backbone.weights:
            digest.update(np.asarray(weight.numpy()).tobytes())
        return digest.hexdigest()

    def _batches(self, images: Images, positions: np.ndarray, view: int) -> tf.data.Dataset:
        """The last batch is padded. Another shape could get a kernel that rounds differently."""
        recipe = self.recipe
        wanted = tf.constant(np.isin(np.arange(len(images.keys)), positions))
        keys = tf.constant(images.keys)

        def pixels(position: tf.Tensor, example: Any) -> tf.Tensor:
            if view and _is_random(recipe):
                uses = (recipe.seed * (1 + _AUGMENTED_VIEWS) + view) * 3 + tf.range(
                    3, dtype="int64"
                )
                seeds = tf.stack([uses, tf.fill([3], keys[position])], axis=1)
                return tf.cast(inputs.augmented(example[0], recipe, seeds), tf.float32)
            image = eval_crop(example[0], recipe)
            return tf.reverse(image, [1]) if view else image

        blank = tf.data.Dataset.from_tensors(tf.zeros((recipe.image_size, recipe.image_size, 3)))
        return (
            images.examples.enumerate()
            .filter(lambda position, _: wanted[position])
            .map(pixels, input_pipeline.PARALLEL_CALLS)
            .concatenate(blank.repeat(self.batch_size - 1))
            .batch(self.batch_size, drop_remainder=True)
            .prefetch(2)
        )
