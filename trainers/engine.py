"""The TensorFlow engine: it turns a model into compiled steps.

XLA stays off, because on a CPU it makes these networks two to seven times slower.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from tpuline.trainers import small_maps

# From the model's outputs and the targets to the loss's sum and the weight to divide it by.
Loss = Callable[[Any, Any], tuple[Any, Any]]


def train_step(
    model: keras.Model, optimizer: keras.optimizers.Optimizer, loss: Loss
) -> Callable[[Any, Any], Any]:
    """A function that learns from one batch of inputs and targets, and returns its mean loss."""
    on_cpu = not tf.config.list_logical_devices("GPU")

    def step(inputs: Any, targets: Any) -> Any:
        with tf.GradientTape() as tape, small_maps.as_products(model) if on_cpu else nullcontext():
            total, weight = loss(model(inputs, training=True), targets)
            mean = total / weight
        optimizer.apply(tape.gradient(mean, model.trainable_variables), model.trainable_variables)
        return mean

    return _compiled(step)


def forward_step(model: keras.Model, *, training: bool = False) -> Callable[[Any], Any]:
    return _compiled(lambda inputs: model(inputs, training=training))


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = tf.function(function, autograph=False)
    return compiled
