"""ConvNeXt (Liu et al. 2022). Its layers have timm's names."""

from typing import Any

import keras
from keras import layers

from tpuline.specs.architectures import ConvNeXt
from tpuline.trainers.backbones import (
    Backbone,
    Features,
    layer_name,
    learned_tensor,
    ones_per_example,
)


class ConvNeXtBackbone(Backbone[ConvNeXt]):
    def build(self, pixels: Any, settings: dict[str, Any]) -> Features:
        one = ones_per_example(pixels)
        network, maps = self.architecture, []
        x = _norm(_downsample(self.normalise(pixels), network.channels[0], 4, "stem.0"), "stem.1")
        for stage, repeats in enumerate(network.repeats):
            if stage:
                x = _norm(x, f"stages.{stage}.downsample.0")
                x = _downsample(x, network.channels[stage], 2, f"stages.{stage}.downsample.1")
            for index in range(repeats):
                x = _block(x, one, f"stages.{stage}.blocks.{index}")
            maps.append(x)
        return Features(_norm(Features.from_maps(maps).pooled, "head.norm"), maps)


def _block(inputs: Any, one: Any, name: str) -> Any:
    width = inputs.shape[-1]
    x = layers.DepthwiseConv2D(7, padding="same", name=layer_name(f"{name}.conv_dw"))(inputs)
    x = _norm(x, f"{name}.norm")
    x = layers.Dense(4 * width, activation="gelu", name=layer_name(f"{name}.mlp.fc1"))(x)
    x = layers.Dense(width, name=layer_name(f"{name}.mlp.fc2"))(x)
    # A tiny scale starts each block as nearly the identity.
    start = keras.initializers.Constant(1e-6)
    return inputs + x * learned_tensor(one, (1, 1, width), start, f"{name}.gamma")


def _downsample(x: Any, channels: int, factor: int, name: str) -> Any:
    return layers.Conv2D(channels, factor, strides=factor, name=layer_name(name))(x)


def _norm(x: Any, name: str) -> Any:
    return layers.LayerNormalization(epsilon=1e-6, name=layer_name(name))(x)
