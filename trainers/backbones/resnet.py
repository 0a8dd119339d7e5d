"""ResNet v1.5 (He et al. 2015, with the stride on the 3x3 convolution)."""

from typing import Any

import keras
from keras import layers

from tpuline.specs.architectures import Conv, ResNet


def layer_name(timm_name: str) -> str:
    return timm_name.replace(".", "_")


def features(pixels: Any, architecture: ResNet) -> Any:
    x = layers.ReLU()(_conv_norm(pixels, architecture.stem))
    # Zeros never win the maximum after a ReLU, so this is PyTorch's padded pooling.
    x = layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))
    for block in architecture.blocks():
        shortcut = _conv_norm(x, block.projection) if block.projection else x
        for conv in block.branch[:-1]:
            x = layers.ReLU()(_conv_norm(x, conv))
        # A scale of zero starts each block as the identity (Goyal et al. 2017).
        x = _conv_norm(x, block.branch[-1], scale="zeros")
        x = layers.ReLU()(layers.Add()([x, shortcut]))
    return x


def _conv_norm(x: Any, conv: Conv, scale: str = "ones") -> Any:
    # With a stride, "same" pads one side more than the other, and pretrained weights expect even.
    if conv.stride > 1 and conv.kernel > 1:
        x = layers.ZeroPadding2D(conv.kernel // 2)(x)
    x = layers.Conv2D(
        conv.outputs,
        conv.kernel,
        strides=conv.stride,
        padding="same" if conv.stride == 1 else "valid",
        use_bias=False,
        kernel_initializer=keras.initializers.VarianceScaling(),
        name=layer_name(conv.name),
    )(x)
    return layers.BatchNormalization(
        momentum=0.9, epsilon=1e-5, gamma_initializer=scale, name=layer_name(conv.norm)
    )(x)
