"""A Vision Transformer's class token, computed as quickly as TensorFlow can on a CPU.

It has the weights of the Keras model, and gives its result. It is quicker because it is written in
the shapes that oneDNN fuses into one kernel each, and because its last block skips the patches.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.specs.architectures import VisionTransformer
from tpuline.specs.train import Precision
from tpuline.trainers.backbones import layer_name

# TensorFlow's fused layer norm ignores the graph's epsilon, and uses this one. So the residual
# stream is scaled up until this epsilon has the effect of the network's own.
_FUSED_EPSILON = 1e-3


def class_token_function(
    model: keras.Model, network: VisionTransformer, precision: Precision
) -> Any:
    """A `tf.function` from a batch of pixels, of a fixed size, to features in float32."""
    layers = {layer.name: layer for layer in model.layers}
    arrays = {name: layer.get_weights() for name, layer in layers.items()}
    gain = (_FUSED_EPSILON / network.epsilon) ** 0.5
    dtype, width, heads = tf.as_dtype(precision), network.width, network.heads
    embed = keras.Model(
        model.input, layers[layer_name(f"encoder.layer.0.{network.norm_names[0]}")].input
    )

    def weights(name: str, scale: Any = 1.0) -> list[tf.Tensor]:
        """A norm's two vectors, or a dense layer's matrix and bias."""
        first, last = arrays[layer_name(name)]
        flat = first.reshape(-1, last.size) if first.ndim > 1 else first, last.ravel()
        return [tf.constant((array * scale).astype(dtype.as_numpy_dtype)) for array in flat]

    def dense(x: tf.Tensor, name: str, scale: Any = 1.0) -> tf.Tensor:
        kernel, bias = weights(name, scale)
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)

    def norm(x: tf.Tensor, name: str) -> tf.Tensor:
        gamma, beta = weights(name)
        mean = tf.reduce_mean(x, [1], keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, mean), [1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, _FUSED_EPSILON)

    def block(x: tf.Tensor, batch: int, name: str, only_class_token: bool) -> tf.Tensor:
        def by_head(x: tf.Tensor, part: str, scale: float = 1.0) -> tf.Tensor:
            projected = dense(x, f"{name}.attention.attention.{part}", scale)
            return tf.transpose(
                tf.reshape(projected, (batch, -1, heads, width // heads)), (0, 2, 1, 3)
            )

        def branch_scale(number: int) -> Any:
            return gain * np.ravel(
                arrays.get(layer_name(f"{name}.layer_scale{number}.lambda1"), [1.0])
            )

        asking = normed = norm(x, f"{name}.{network.norm_names[0]}")
        if only_class_token:
            x, asking = (tf.reshape(rows, (batch, -1, width))[:, 0] for rows in (x, normed))
        query = by_head(asking, "query", (width // heads) ** -0.5)
        attention = tf.nn.softmax(tf.matmul(query, by_head(normed, "key"), adjoint_b=True))
        mixed = tf.transpose(tf.matmul(attention, by_head(normed, "value")), (0, 2, 1, 3))
        x += dense(tf.reshape(mixed, x.shape), f"{name}.attention.output.dense", branch_scale(1))
        hidden = dense(norm(x, f"{name}.{network.norm_names[1]}"), f"{name}.{network.mlp_names[0]}")
        return x + dense(tf.nn.gelu(hidden), f"{name}.{network.mlp_names[1]}", branch_scale(2))

    def class_token(pixels: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(tf.cast(embed(pixels) * gain, dtype), (-1, width))
        for index in range(network.depth):
            x = block(x, pixels.shape[0], f"encoder.layer.{index}", index == network.depth - 1)
        return layers["layernorm"](tf.cast(x, tf.float32)[:, None] / gain)[:, 0]

    return tf.function(class_token, autograph=False)
