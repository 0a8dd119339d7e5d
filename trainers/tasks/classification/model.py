"""A backbone with a linear head, and its loss."""

from typing import Any

import keras
from keras import layers, ops

from tpuline.specs.architectures import ARCHITECTURES, ResNet
from tpuline.trainers.backbones import efficientnet, resnet
from tpuline.trainers.backbones.timm import Normalisation, Pretrained

HEAD = "logits"


def build_classifier(
    name: str,
    classes: int,
    image_size: int,
    pretrained: Pretrained | None = None,
    *,
    frozen_backbone: bool = False,
) -> keras.Model:
    """A model from RGB values between 0 and 255 to logits. It normalises its own input."""
    architecture = ARCHITECTURES[name]
    normalisation = pretrained.normalisation if pretrained else Normalisation()
    pixels = keras.Input((image_size, image_size, 3), name="pixels")
    x = layers.Rescaling(
        scale=[1 / (255 * std) for std in normalisation.std],
        offset=[-m / std for m, std in zip(normalisation.mean, normalisation.std, strict=True)],
        name="normalise",
    )(pixels)
    if isinstance(architecture, ResNet):
        x = layers.GlobalAveragePooling2D(name="pool")(resnet.features(x, architecture))
    else:
        x = layers.GlobalAveragePooling2D(name="pool")(efficientnet.features(x, architecture))
        x = layers.Dropout(architecture.dropout)(x)
    head = layers.Dense(
        classes, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01), name=HEAD
    )
    model = keras.Model(pixels, head(x), name=name.replace("-", "_"))

    if pretrained:
        by_name = {layer.name: layer for layer in model.layers}
        for timm_name, arrays in pretrained.layers():
            by_name[resnet.layer_name(timm_name)].set_weights(arrays)
    if frozen_backbone:
        for layer in model.layers:
            layer.trainable = layer is head  # A frozen batch norm also keeps its statistics.
    return model


def cross_entropy(logits: Any, labels: Any, smoothing: float) -> tuple[Any, Any]:
    """The batch's summed loss, and the number of examples in it."""
    losses = keras.losses.categorical_crossentropy(
        ops.one_hot(labels, logits.shape[-1]), logits, from_logits=True, label_smoothing=smoothing
    )
    return ops.sum(losses), ops.sum(ops.ones_like(losses))
