"""The classifier's input pipeline: from records to batches of pixels."""

import functools
from pathlib import Path

import tensorflow as tf

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.dataset import Split
from tpuline.specs.manifests import Records
from tpuline.trainers import input_pipeline
from tpuline.trainers.classifiers.preprocessing import eval_crop, random_crop, to_uint8
from tpuline.trainers.images.augment import policies
from tpuline.trainers.images.augment.jitter import jitter
from tpuline.trainers.workload import SINGLE_HOST, Batch, InputContext

_IMAGE, _LABEL = "image/encoded", "image/class/label"


def encoded_examples(
    folder: Path,
    records: Records,
    split: Split,
    context: InputContext = SINGLE_HOST,
    multi_hot: bool = False,
) -> tf.data.Dataset:
    """Each example once, as (JPEG bytes, labels).

    Here and below, the labels are a class index; or with `multi_hot`, a 0 or 1 for each class.
    """
    examples = input_pipeline.in_order(folder, records, split, context)
    return examples.map(lambda example: _parse(example, records, multi_hot))


def training_batches(
    folder: Path,
    records: Records,
    recipe: ClassifierRecipe,
    context: InputContext,
    step: int,
    multi_hot: bool = False,
) -> tf.data.Dataset:
    """Endless (pixels, labels) from `step` on. As uint8, pixels cost a quarter as much to copy."""
    seeds = functools.partial(input_pipeline.seeds, recipe.seed, context)

    def prepare(position: tf.Tensor, example: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        encoded, label = _parse(example, records, multi_hot)
        return augmented(encoded, recipe, seeds(position, 0, 1, 2)), label

    size = recipe.batch_size // context.hosts
    batches = (
        input_pipeline.for_training(folder, records, recipe.seed, step * size, context)
        .map(prepare, num_parallel_calls=input_pipeline.PARALLEL_CALLS)
        .batch(size, drop_remainder=True)
    )
    if alpha := recipe.mixup:
        classes = len(records.classes)
        batches = batches.enumerate(step).flat_map(
            lambda index, batch: mixup(batch, classes, alpha, seeds(index, 3, 4))
        )
    return batches.prefetch(2)


def augmented(encoded: tf.Tensor, recipe: ClassifierRecipe, seeds: tf.Tensor) -> tf.Tensor:
    """An image as training sees it, in uint8. `seeds` are three stateless seeds."""
    crop, flip, policy = tf.unstack(seeds)
    if recipe.min_crop_area < 1:
        image = random_crop(encoded, recipe, crop)
    else:
        image = to_uint8(eval_crop(encoded, recipe))
    if recipe.flip:
        mirrored = tf.random.stateless_uniform((), flip) < 0.5
        image = tf.cond(mirrored, lambda: tf.reverse(image, [1]), lambda: image)
    if recipe.randaugment:
        return policies.randaugment(image, policy, *recipe.randaugment)
    if recipe.augment == "autoaugment":
        return policies.autoaugment(image, policy)
    return to_uint8(jitter(image, policy)) if recipe.augment == "jitter" else image


def mixup(batch: Batch, classes: int, alpha: float, seeds: tf.Tensor) -> tf.data.Dataset:
    """A dataset of one batch, where example i is blended with example -1 - i (Zhang et al. 2018).

    Examples are blended one by one, since one thread would take seconds over a large batch.
    """
    images, labels = batch
    size = labels.shape[0]
    first, second = (tf.random.stateless_gamma((size,), seeds[n], alpha) for n in (0, 1))
    shares = tf.math.divide_no_nan(first, first + second)  # Two gammas make a beta.
    shares = tf.maximum(shares, 1 - shares)

    def blend(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share, pair = shares[row], (row, size - 1 - row)
        pixels = [tf.cast(images[n], tf.float32) for n in pair]
        targets = [
            tf.one_hot(labels[n], classes) if labels.shape.rank == 1 else labels[n] for n in pair
        ]
        mixed, target = (share * a + (1 - share) * b for a, b in (pixels, targets))
        return to_uint8(mixed), target

    return tf.data.Dataset.range(size).map(blend, input_pipeline.PARALLEL_CALLS).batch(size, True)


def eval_batches(
    folder: Path,
    records: Records,
    split: Split,
    recipe: ClassifierRecipe,
    batch_size: int,
    context: InputContext = SINGLE_HOST,
    multi_hot: bool = False,
) -> tf.data.Dataset:
    """(pixels, labels, mask) in batches of one shape. The mask is false on padding."""
    examples = encoded_examples(folder, records, split, context, multi_hot).map(
        lambda encoded, label: (eval_crop(encoded, recipe), label, True),
        num_parallel_calls=input_pipeline.PARALLEL_CALLS,
    )
    padding = tuple(tf.zeros(part.shape, part.dtype) for part in examples.element_spec)
    return input_pipeline.padded_batches(examples, padding, records, split, batch_size, context)


def _parse(example: tf.Tensor, records: Records, multi_hot: bool) -> tuple[tf.Tensor, tf.Tensor]:
    label = tf.io.RaggedFeature(tf.int64) if multi_hot else tf.io.FixedLenFeature((), tf.int64)
    schema = {_IMAGE: tf.io.FixedLenFeature((), tf.string), _LABEL: label}
    features = tf.io.parse_single_example(example, schema)
    indices = tf.cast(features[_LABEL], tf.int32) - records.first_label
    if multi_hot:
        return features[_IMAGE], tf.reduce_sum(tf.one_hot(indices, len(records.classes)), axis=0)
    return features[_IMAGE], indices
