"""Batch norms as one TensorFlow kernel each, for bfloat16 on a CPU.

Keras spells a batch norm out as a dozen operations in float32. Once the convolutions run in
bfloat16, those take most of a step's time.
"""

import functools
import math
from contextlib import AbstractContextManager

import keras
import tensorflow as tf

from tpuline.trainers.layer_overrides import overriding


def in_bfloat16(model: keras.Model) -> AbstractContextManager[None]:
    """Inside, the model's batch norms on bfloat16 feature maps are fused. Their weights stay."""
    return overriding(model, _can_fuse, "call", _fused_call)


def _can_fuse(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and layer.compute_dtype == "bfloat16"
        and layer.built
        and (layer.input_spec.ndim, layer.axis % 4, layer.center, layer.scale) == (4, 3, True, True)
        and not (layer.synchronized or getattr(layer, "renorm", False))
    )


def _fused_call(
    layer: keras.layers.BatchNormalization,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: None = None,
) -> tf.Tensor:
    fused = functools.partial(
        tf.compat.v1.nn.fused_batch_norm,
        tf.cast(inputs, tf.bfloat16),
        layer.gamma.value,
        layer.beta.value,
        epsilon=layer.epsilon,
    )
    averages = layer.moving_mean, layer.moving_variance
    if not (training and layer.trainable):
        return fused(*(average.value for average in averages), is_training=False)[0]
    outputs, mean, variance = fused()
    count = math.prod(inputs.shape[:3])
    biased_variance = variance * ((count - 1) / count)  # As Keras keeps it.
    for average, value in zip(averages, (mean, biased_variance), strict=True):
        average.assign(average * layer.momentum + value * (1 - layer.momentum))
    return outputs
