"""Convolutions on small feature maps as matrix products, for training on a CPU.

TensorFlow's CPU kernels for a convolution's gradients work one image at a time, so on maps of a
few pixels they spend their time moving the kernel. One product over the whole batch gives the same
numbers several times faster; `benchmarks/loop.py` shows it on a spec with small images.
"""

from contextlib import AbstractContextManager
from typing import Any

import keras
from keras import ops

from tpuline.trainers.layer_overrides import overriding

_MAX_SIDE = 5


def as_matmuls(model: keras.Model) -> AbstractContextManager[None]:
    """Inside, the model's small convolutions run as matrix products, with the same weights."""
    return overriding(model, _is_small, "convolution_op", _conv_as_matmul)


def _is_small(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.trainable
        and (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1, 1), "channels_last")
        and (layer.padding == "valid" or layer.strides == (1, 1))
        and len(layer._inbound_nodes) == 1  # It is used once, so `output` is its only shape.
        and None not in layer.output.shape[1:3]
        and max(layer.output.shape[1:3]) <= _MAX_SIDE
    )


def _conv_as_matmul(layer: keras.layers.Conv2D, inputs: Any, kernel: Any) -> Any:
    (rows, columns), (down, across) = layer.kernel_size, layer.strides
    height, width = layer.output.shape[1:3]
    if layer.padding == "same":
        margins = [((size - 1) // 2, size // 2) for size in (rows, columns)]
        inputs = ops.pad(inputs, [(0, 0), *margins, (0, 0)])
    windows = [
        inputs[:, y : y + down * height : down, x : x + across * width : across]
        for y in range(rows)
        for x in range(columns)
    ]
    patches = ops.reshape(ops.concatenate(windows, axis=-1), (-1, len(windows) * inputs.shape[-1]))
    outputs = ops.matmul(patches, ops.reshape(kernel, (-1, layer.filters)))
    return ops.reshape(outputs, (-1, height, width, layer.filters))
