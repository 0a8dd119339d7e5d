"""Decodes, crops and resizes an image to the square that the network takes."""

import functools
import math

import tensorflow as tf

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.trainers.images.decoder import ACCURATE_DCT, decode_upright

# A JPEG decoder can downscale by these factors while it decodes, without aliasing.
_DECODE_RATIOS = (1, 2, 4, 8)
# The decoded crop's side must be at least this share of the network's input size.
_MIN_DECODED_SHARE = 2 / 3
# Beyond this, bilinear upscaling no longer looks like the bicubic one that evaluation uses.
_MAX_UPSCALE = 2.5
_PAPER_MIN_COVERED = 0.1
_STRETCHED_SIDE = 1024


def eval_crop(encoded: tf.Tensor, recipe: ClassifierRecipe) -> tf.Tensor:
    """The input for evaluation and serving: the central square or the whole image, resized."""
    image = decode_upright(encoded)
    top, left, height, width = tf.unstack(_centre_window(tf.shape(image), recipe))
    return _resize(image[top : top + height, left : left + width], recipe)


def random_crop(encoded: tf.Tensor, recipe: ClassifierRecipe, seed: tf.Tensor) -> tf.Tensor:
    """A random crop of a record's JPEG, resized, as uint8."""
    shape = tf.io.extract_jpeg_shape(encoded)
    corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
        [_STRETCHED_SIDE, _STRETCHED_SIDE, 3] if recipe.whole_image else shape,
        bounding_boxes=[[[0.0, 0.0, 1.0, 1.0]]],
        seed=seed,
        min_object_covered=_PAPER_MIN_COVERED if recipe.preprocessing == "paper" else 0.0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(recipe.min_crop_area, 1.0),
        max_attempts=10,
    )
    if recipe.whole_image:  # Map the crop back from the stretched square that evaluation sees.
        corner = corner[:2] * shape[:2] // _STRETCHED_SIDE
        extent = tf.maximum(1, extent[:2] * shape[:2] // _STRETCHED_SIDE)
    # When no attempt fits, as on a panorama, the sampler returns the whole image.
    # That would be squashed, so take the centre instead.
    window = tf.where(
        tf.reduce_all(extent[:2] == shape[:2]),
        _centre_window(shape, recipe),
        tf.concat([corner[:2], extent[:2]], axis=0),
    )

    def accurate() -> tf.Tensor:
        image = tf.io.decode_and_crop_jpeg(encoded, window, channels=3, dct_method=ACCURATE_DCT)
        return to_uint8(_resize(image, recipe))

    def fast(ratio: int) -> tf.Tensor:
        options = {"ratio": ratio, "dct_method": "INTEGER_FAST", "fancy_upscaling": False}
        image = tf.io.decode_and_crop_jpeg(encoded, window // ratio, channels=3, **options)
        # Resizing floats is faster than resizing bytes, by more than the cast costs.
        return tf.cast(tf.image.resize(tf.cast(image, tf.float32), (size, size)), tf.uint8)

    size = recipe.image_size
    if recipe.preprocessing in ("smooth", "paper"):
        return accurate()
    # Downscale as far as allowed while decoding, so bilinear resizing shrinks by less than half.
    shares = (1 / _MAX_UPSCALE, *(ratio * _MIN_DECODED_SHARE for ratio in _DECODE_RATIOS[1:]))
    min_sides = [math.ceil(size * share) for share in shares]
    choice = tf.reduce_sum(tf.cast(tf.reduce_min(window[2:]) >= min_sides, tf.int32))
    branches = [accurate, *(functools.partial(fast, ratio) for ratio in _DECODE_RATIOS)]
    return tf.ensure_shape(tf.switch_case(choice, branches), (size, size, 3))


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(pixels + 0.5, tf.uint8)


def _centre_window(shape: tf.Tensor, recipe: ClassifierRecipe) -> tf.Tensor:
    height, width = shape[0], shape[1]
    if recipe.whole_image:
        return tf.stack([0, 0, height, width])
    exact = recipe.centre_crop * tf.cast(tf.minimum(height, width), tf.float32)
    # The papers' code rounds the side down and the margins up.
    paper = int(recipe.preprocessing == "paper")
    side = tf.maximum(1, tf.cast(exact if paper else tf.round(exact), tf.int32))
    return tf.stack([(height - side + paper) // 2, (width - side + paper) // 2, side, side])


def _resize(image: tf.Tensor, recipe: ClassifierRecipe) -> tf.Tensor:
    size = (recipe.image_size, recipe.image_size)
    if recipe.preprocessing == "paper":  # TensorFlow 1's: no antialiasing, and no pixel centres.
        pixels = tf.raw_ops.ResizeBicubic(images=image[None], size=size)[0]
    else:
        # Without antialiasing, a camera's photo shrinks to noise that pretrained weights never saw.
        pixels = tf.image.resize(image, size, method="bicubic", antialias=True)
    return tf.ensure_shape(tf.clip_by_value(pixels, 0.0, 255.0), (*size, 3))
