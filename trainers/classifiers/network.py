"""A classifier's network: a backbone with a head, or the user's own."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from tpuline.specs.classifier import ClassifierRecipe, HeadLayer
from tpuline.specs.errors import InvalidInputError, explain
from tpuline.trainers.backbones import find_backbone
from tpuline.trainers.train_step import trainable_batch_norms
from tpuline.trainers.weights.model_init import CustomModel, ModelInit

HEAD = "logits"
_HEAD_LAYER = re.compile(rf"{HEAD}|head_\d+_\w+")


def build_classifier(
    recipe: ClassifierRecipe, classes: int, init: ModelInit | None = None
) -> keras.Model:
    """A model from RGB values between 0 and 255 to logits. It normalises its own input."""
    if isinstance(init, CustomModel):
        return _custom_network(init, classes, recipe.image_size)
    backbone = find_backbone(recipe.architecture, init)
    pixels = keras.Input((recipe.image_size, recipe.image_size, 3), name="pixels")
    pooled = backbone.build(pixels, recipe.model_dump(exclude_none=True)).pooled
    name = re.sub("[-.]", "_", recipe.architecture)
    model = _with_norm_settings(
        keras.Model(pixels, _head(pooled, recipe, classes), name=name), recipe
    )
    backbone.load_weights(model)
    freeze_backbone(model, recipe.frozen_backbone)
    return model


def build_head(recipe: ClassifierRecipe, classes: int, width: int) -> keras.Model:
    """The head of `build_classifier` by itself: from `width` features to logits."""
    features = keras.Input((width,), name="features")
    return _with_norm_settings(keras.Model(features, _head(features, recipe, classes)), recipe)


class NetworkParts(NamedTuple):
    backbone: keras.Model
    head: keras.Model


def split_network(model: keras.Model) -> NetworkParts:
    """The two parts of a built-in classifier. They share its layers."""

    def is_in_head(layer: keras.Layer) -> bool:
        return isinstance(layer, layers.Dropout) or bool(_HEAD_LAYER.fullmatch(layer.name))

    *_, first = itertools.takewhile(is_in_head, reversed(model.layers))
    return NetworkParts(
        keras.Model(model.input, first.input), keras.Model(first.input, model.output)
    )


def freeze_backbone(model: keras.Model, frozen: bool) -> None:
    """Freeze or unfreeze all but the head. A frozen batch norm also keeps its statistics."""
    for layer in model.layers:
        if not _HEAD_LAYER.fullmatch(layer.name):
            layer.trainable = not frozen


def _with_norm_settings(model: keras.Model, recipe: ClassifierRecipe) -> keras.Model:
    for norm in trainable_batch_norms(model):
        norm.momentum = norm.momentum if recipe.norm_momentum is None else recipe.norm_momentum
        norm.epsilon = recipe.norm_epsilon or norm.epsilon
    return model


def _head(x: Any, recipe: ClassifierRecipe, classes: int) -> Any:
    dropout = recipe.dropout
    if dropout is None:
        dropout = find_backbone(recipe.architecture, None).default_dropout()
    if dropout:
        x = layers.Dropout(dropout)(x)
    if recipe.head_init == "uniform":
        initializer = keras.initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
    else:
        initializer = keras.initializers.RandomNormal(stddev=0.01)
    last = layers.Dense(classes, kernel_initializer=initializer, name=HEAD, dtype="float32")
    return last(_head_layers(x, recipe.head or ()))


def _head_layers(x: Any, head: Sequence[HeadLayer]) -> Any:
    for index, layer in enumerate(head):
        name = f"head_{index}"
        if layer.dense:
            x = layers.Dense(layer.dense, name=f"{name}_dense")(x)
        if layer.batch_norm:
            x = layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(x)
        if layer.activation or layer.dense:
            x = layers.Activation(layer.activation or "relu", name=f"{name}_activation")(x)
        if layer.dropout:
            x = layers.Dropout(layer.dropout, name=f"{name}_dropout")(x)
    return x


def _custom_network(function: CustomModel, classes: int, size: int) -> keras.Model:
    def invalid(cause: str) -> InvalidInputError:
        return InvalidInputError(
            f"model.function: {function.path}({classes}, {size}) {cause}. It must return a Keras "
            f"model from {size}x{size} RGB values between 0 and 255 to {classes} logits."
        )

    build = function.load()
    pixels = np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype("float32")
    try:
        model = build(classes, size)
        outputs = model(pixels) if isinstance(model, keras.Model) else None
    except Exception as error:  # The user's code may raise anything.
        raise invalid(f"failed: {explain(error).splitlines()[0]}") from error
    if outputs is None:
        raise invalid(f"returned {type(model).__name__}")
    if (shape := tuple(getattr(outputs, "shape", ()))) != (2, classes):
        raise invalid(f"gave {shape or type(outputs).__name__} for a batch of 2")
    values = ops.convert_to_numpy(ops.cast(outputs, "float32"))
    if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-2):
        raise invalid("ends in a softmax, which the loss would apply again")
    try:
        model.to_json()
    except (NotImplementedError, TypeError, ValueError) as error:
        cause = " ".join(str(error).partition("Example:")[0].split())
        raise invalid(f"cannot be saved: {cause.removesuffix('.')}") from error
    if not model.trainable_variables:
        raise invalid("has nothing to train")
    return model
