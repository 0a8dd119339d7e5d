"""Image backbones, a file for each family. They use stock layers, so plain Keras loads them."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import keras

from tpuline.specs.architectures import (
    BACKBONES,
    Application,
    ConvNeXt,
    DinoV2,
    EfficientNet,
    ResNet,
    VisionTransformer,
)
from tpuline.trainers.weights.hub_config import Normalisation
from tpuline.trainers.weights.model_init import ModelInit
from tpuline.trainers.weights.pretrained import Pretrained

A = TypeVar("A")
# The class in this package that builds each type of row in `BACKBONES`.
_FAMILIES: dict[type, str] = {
    ResNet: "resnet:ResNetBackbone",
    EfficientNet: "efficientnet:EfficientNetBackbone",
    ConvNeXt: "convnext:ConvNeXtBackbone",
    VisionTransformer: "vit:VisionTransformerBackbone",
    DinoV2: "vit:VisionTransformerBackbone",
    Application: "keras_applications:ApplicationBackbone",
}


class Features(NamedTuple):
    pooled: Any
    maps: list[Any]
    """The feature maps, from the finest to the coarsest."""

    @classmethod
    def from_maps(cls, maps: list[Any]) -> "Features":
        return cls(keras.layers.GlobalAveragePooling2D(name="pool")(maps[-1]), maps)


@dataclass(frozen=True)
class Backbone(ABC, Generic[A]):
    architecture: A
    """Its row in `BACKBONES`."""
    init: ModelInit | None
    """Its pretrained weights, if any."""

    @abstractmethod
    def build(self, pixels: Any, settings: dict[str, Any]) -> Features:
        """Apply the network to RGB values from 0 to 255. `settings` are the recipe's, by name."""

    def load_weights(self, model: keras.Model) -> None:
        """Copy the pretrained weights into the finished model, unless `build` loaded them."""
        if isinstance(self.init, Pretrained):
            load_by_name(model, self.init.layers())

    def normalise(self, pixels: Any) -> Any:
        """Scale `pixels` as the pretrained weights expect, or else by ImageNet's statistics."""
        stats = self.init.normalisation if isinstance(self.init, Pretrained) else Normalisation()
        return normalised(pixels, stats)

    def default_dropout(self) -> float:
        """The dropout rate on the pooled features when the spec gives none."""
        return 0


def find_backbone(name: str, init: ModelInit | None) -> Backbone[Any]:
    architecture = BACKBONES[name]
    family = pkgutil.resolve_name(f"{__name__}.{_FAMILIES[type(architecture)]}")
    backbone: Backbone[Any] = family(architecture, init)
    return backbone


def layer_name(pytorch_name: str) -> str:
    return pytorch_name.replace(".", "_")


def normalised(pixels: Any, normalisation: Normalisation) -> Any:
    return keras.layers.Rescaling(
        scale=[1 / (255 * std) for std in normalisation.std],
        offset=[-m / std for m, std in zip(normalisation.mean, normalisation.std, strict=True)],
        name="normalise",
        dtype="float32",  # Rounded to bfloat16, the constants would not be those of the export.
    )(pixels)


def ones_per_example(images: Any) -> Any:
    """A 1 for each image in a batch, in the shape (batch, 1, 1)."""
    return keras.ops.ones_like(images[:, :1, :1, 0])


def learned_tensor(one: Any, shape: tuple[int, ...], initializer: Any, name: str) -> Any:
    """A trainable tensor of `shape`, repeated for each example. `one` is `ones_per_example`.

    No stock layer holds a bare weight, so it is the kernel of a dense layer whose input is 1.
    """
    dense = keras.layers.Dense(
        math.prod(shape), use_bias=False, kernel_initializer=initializer, name=layer_name(name)
    )
    flat = dense(one)
    return flat if flat.shape[1:] == shape else keras.layers.Reshape(shape)(flat)


def load_by_name(model: keras.Model, weights: Iterable[tuple[str, list[Any]]]) -> None:
    """`weights` has each layer's PyTorch name, and its arrays."""
    by_name = {layer.name: layer for layer in model.layers}
    for name, arrays in weights:
        layer = by_name[layer_name(name)]
        pairs = zip(arrays, layer.weights, strict=True)  # A `learned_tensor` is stored flat.
        layer.set_weights([array.reshape(weight.shape) for array, weight in pairs])
