"""From records to batches of pixels. Scoring and serving share `centre_view`."""

from pathlib import Path

import tensorflow as tf

from tpuline.specs.manifests import Records, Split
from tpuline.specs.recipe import Recipe
from tpuline.trainers import reading
from tpuline.trainers.decoding import ACCURATE_DCT, decode_upright

_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature((), tf.string),
    "image/class/label": tf.io.FixedLenFeature((), tf.int64),
}


def encoded_examples(folder: Path, records: Records, split: Split) -> tf.data.Dataset:
    """Each example once, as (JPEG bytes, class index)."""
    return reading.in_order(folder, records, split).map(lambda example: _parse(example, records))


def training_batches(folder: Path, records: Records, recipe: Recipe, step: int) -> tf.data.Dataset:
    """Endless (pixels, class indices), as they come after `step` steps."""

    def augment(position: tf.Tensor, example: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        encoded, label = _parse(example, records)
        seeds = tf.random.split(tf.stack([tf.constant(recipe.seed, tf.int64), position]))
        if recipe.min_crop_area < 1:
            pixels = _random_view(encoded, recipe, seeds[0])
        else:
            pixels = centre_view(encoded, recipe)
        if recipe.flip:
            pixels = tf.image.stateless_random_flip_left_right(pixels, seeds[1])
        return pixels, label

    return (
        reading.for_training(folder, records, recipe.seed, step * recipe.batch_size)
        .map(augment, num_parallel_calls=reading.PARALLEL_CALLS)
        .batch(recipe.batch_size, drop_remainder=True)
        .prefetch(2)
    )


def scoring_batches(
    folder: Path, records: Records, split: Split, recipe: Recipe, batch_size: int
) -> tf.data.Dataset:
    """(pixels, class indices, mask) in batches of one shape. The mask is false on padding."""

    def pad(pixels: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        missing = batch_size - tf.shape(labels)[0]
        pixels = tf.pad(pixels, [[0, missing], [0, 0], [0, 0], [0, 0]])
        return (
            tf.ensure_shape(pixels, (batch_size, recipe.image_size, recipe.image_size, 3)),
            tf.pad(labels, [[0, missing]]),
            tf.range(batch_size) < batch_size - missing,
        )

    return (
        encoded_examples(folder, records, split)
        .map(
            lambda encoded, label: (centre_view(encoded, recipe), label),
            num_parallel_calls=reading.PARALLEL_CALLS,
        )
        .batch(batch_size)
        .map(pad)
        .prefetch(2)
    )


def centre_view(encoded: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    """The central square of an encoded image, as the network sees it."""
    image = decode_upright(encoded)
    top, left, side, _ = tf.unstack(_centre_window(tf.shape(image), recipe.centre_crop))
    return _resize(image[top : top + side, left : left + side], recipe.image_size)


def _parse(example: tf.Tensor, records: Records) -> tuple[tf.Tensor, tf.Tensor]:
    features = tf.io.parse_single_example(example, _FEATURES)
    label = tf.cast(features["image/class/label"], tf.int32) - records.first_label
    return features["image/encoded"], label


def _centre_window(shape: tf.Tensor, share: float) -> tf.Tensor:
    height, width = shape[0], shape[1]
    short = tf.cast(tf.minimum(height, width), tf.float32)
    side = tf.maximum(1, tf.cast(tf.round(share * short), tf.int32))
    return tf.stack([(height - side) // 2, (width - side) // 2, side, side])


def _random_view(encoded: tf.Tensor, recipe: Recipe, seed: tf.Tensor) -> tf.Tensor:
    shape = tf.io.extract_jpeg_shape(encoded)
    corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
        shape,
        bounding_boxes=[[[0.0, 0.0, 1.0, 1.0]]],
        seed=seed,
        min_object_covered=0.0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(recipe.min_crop_area, 1.0),
        max_attempts=10,
    )
    # When no attempt fits, as on a panorama, the answer is the whole image, which would squash.
    window = tf.where(
        tf.reduce_all(extent[:2] == shape[:2]),
        _centre_window(shape, recipe.centre_crop),
        tf.concat([corner[:2], extent[:2]], axis=0),
    )
    image = tf.io.decode_and_crop_jpeg(encoded, window, channels=3, dct_method=ACCURATE_DCT)
    return _resize(image, recipe.image_size)


def _resize(image: tf.Tensor, size: int) -> tf.Tensor:
    # Without antialiasing, a camera's photo shrinks to noise that pretrained weights never saw.
    pixels = tf.image.resize(image, (size, size), method="bicubic", antialias=True)
    return tf.ensure_shape(tf.clip_by_value(pixels, 0.0, 255.0), (size, size, 3))
