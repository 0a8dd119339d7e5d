"""The backbone families as tables, so that specs and weights are checked without TensorFlow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

_TIMM_WEIGHTS = "timm's, as hf://timm/NAME or a .safetensors file"


@dataclass(frozen=True)
class Conv:
    """A convolution and the batch norm after it, under the names that timm gives them."""

    name: str
    norm: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1


@dataclass(frozen=True)
class ResidualBlock:
    branch: tuple[Conv, ...]
    projection: Conv | None
    stage: int
    """The stage that the block is in, from 1 to 4."""


@dataclass(frozen=True)
class ResNet:
    repeats: tuple[int, int, int, int]
    bottleneck: bool
    image_size: int = 224
    stem: Conv = Conv("conv1", "bn1", 3, 64, 7, 2)
    first_projection: bool = False
    """True if the first block's shortcut has a convolution even though its shape stays."""
    same_pooling: bool = False
    """True if the stem's pooling pads as TensorFlow does, and not as PyTorch does."""
    weights: ClassVar[str | None] = _TIMM_WEIGHTS
    min_image_size: ClassVar[int] = 0
    fine_tuning_scale: ClassVar[float] = 1
    """Each family's default learning rate for fine-tuning, as a multiple of a ResNet's."""
    head_scale: ClassVar[float] = 1
    """The same for a head on the frozen backbone. Larger features need a lower rate."""

    def blocks(self, stages: int = 4) -> Iterator[ResidualBlock]:
        inputs = self.stem.outputs
        for stage, repeats in enumerate(self.repeats[:stages]):
            width = 64 << stage
            outputs = width * 4 if self.bottleneck else width
            for index in range(repeats):
                stride = 2 if stage > 0 and index == 0 else 1
                # Version 1.5: a bottleneck strides on its 3x3 convolution, not its first 1x1.
                shapes = (
                    [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
                    if self.bottleneck
                    else [(inputs, width, 3, stride), (width, outputs, 3, 1)]
                )
                prefix = f"layer{stage + 1}.{index}"
                shortcut = Conv(
                    f"{prefix}.downsample.0", f"{prefix}.downsample.1", inputs, outputs, 1, stride
                )
                projects = index == 0 and (stride > 1 or inputs != outputs or self.first_projection)
                yield ResidualBlock(
                    tuple(
                        Conv(f"{prefix}.conv{n}", f"{prefix}.bn{n}", *shape)
                        for n, shape in enumerate(shapes, 1)
                    ),
                    shortcut if projects else None,
                    stage + 1,
                )
                inputs = outputs

    def convs(self, stages: int = 4) -> Iterator[Conv]:
        yield self.stem
        for block in self.blocks(stages):
            yield from block.branch
            if block.projection:
                yield block.projection


class InvertedResidual(NamedTuple):
    """An EfficientNet's block."""

    stage: int
    position: int
    """Its position in the stage. Both count from 0."""
    inputs: int
    outputs: int
    expansion: int
    kernel: int
    stride: int

    @property
    def squeezed(self) -> int:
        return max(1, self.inputs // 4)


# B0's stages: repeats, channels, expansion, kernel and stride.
_EFFICIENTNET_STAGES = (
    (1, 16, 1, 3, 1),
    (2, 24, 6, 3, 2),
    (2, 40, 6, 5, 2),
    (3, 80, 6, 3, 2),
    (3, 112, 6, 5, 1),
    (4, 192, 6, 5, 2),
    (1, 320, 6, 3, 1),
)


@dataclass(frozen=True)
class EfficientNet:
    width: float
    depth: float
    image_size: int
    dropout: float
    from_pytorch: bool = False
    """True for weights trained in PyTorch, which pads evenly and has a smaller norm epsilon."""
    weights: ClassVar[str | None] = "timm's, as hf://timm/NAME or a folder"
    min_image_size: ClassVar[int] = 0
    fine_tuning_scale: ClassVar[float] = 0.5
    head_scale: ClassVar[float] = 1

    @property
    def stem_channels(self) -> int:
        return self._scaled(32)

    @property
    def top_channels(self) -> int:
        return self._scaled(1280)

    def blocks(self) -> Iterator[InvertedResidual]:
        inputs = self.stem_channels
        for stage, (repeats, channels, *shape, stride) in enumerate(_EFFICIENTNET_STAGES):
            outputs, (expansion, kernel) = self._scaled(channels), shape
            for n in range(math.ceil(repeats * self.depth)):
                yield InvertedResidual(
                    stage, n, inputs, outputs, expansion, kernel, 1 if n else stride
                )
                inputs = outputs

    def _scaled(self, channels: int) -> int:
        exact = channels * self.width
        rounded = max(8, int(exact + 4) // 8 * 8)
        return rounded + 8 if rounded < 0.9 * exact else rounded


@dataclass(frozen=True)
class ConvNeXt:
    repeats: tuple[int, int, int, int]
    channels: tuple[int, int, int, int]
    image_size: int = 224
    weights: ClassVar[str | None] = _TIMM_WEIGHTS
    min_image_size: ClassVar[int] = 32
    fine_tuning_scale: ClassVar[float] = 0.05
    head_scale: ClassVar[float] = 1 / 15


@dataclass(frozen=True)
class VisionTransformer:
    """The original ViT. The names of its layers are those of the transformers library."""

    width: int
    heads: int
    depth: int = 12
    image_size: int = 224
    patch: ClassVar[int] = 16
    pretrained_grid: ClassVar[int] = 14
    """The patches along a side in the pretrained table of positions."""
    epsilon: ClassVar[float] = 1e-12
    layer_scale: ClassVar[bool] = False
    norm_names: ClassVar[tuple[str, str]] = ("layernorm_before", "layernorm_after")
    mlp_names: ClassVar[tuple[str, str]] = ("intermediate.dense", "output.dense")
    model_type: ClassVar[str] = "vit"
    weights: ClassVar[str | None] = "transformers', as hf://OWNER/NAME or a folder"
    min_image_size: ClassVar[int] = 0
    fine_tuning_scale: ClassVar[float] = 0.05
    head_scale: ClassVar[float] = 1 / 15


class DinoV2(VisionTransformer):
    patch, pretrained_grid, epsilon, layer_scale = 14, 37, 1e-6, True
    norm_names, mlp_names = ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")
    model_type = "dinov2"
    fine_tuning_scale = 0.01


Architecture = ResNet | EfficientNet | ConvNeXt | VisionTransformer
ARCHITECTURES: dict[str, Architecture] = {
    "resnet18": ResNet((2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet((3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNet((3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet((3, 4, 23, 3), bottleneck=True),
    "resnet152": ResNet((3, 8, 36, 3), bottleneck=True),
    "resnet200": ResNet((3, 24, 36, 3), bottleneck=True),
    "efficientnet-b0": EfficientNet(1.0, 1.0, 224, 0.2),
    "efficientnet-b1": EfficientNet(1.0, 1.1, 240, 0.2),
    "efficientnet-b2": EfficientNet(1.1, 1.2, 260, 0.3),
    "efficientnet-b3": EfficientNet(1.2, 1.4, 300, 0.3),
    "efficientnet-b4": EfficientNet(1.4, 1.8, 380, 0.4),
    "efficientnet-b5": EfficientNet(1.6, 2.2, 456, 0.4),
    "efficientnet-b6": EfficientNet(1.8, 2.6, 528, 0.5),
    "efficientnet-b7": EfficientNet(2.0, 3.1, 600, 0.5),
    "convnext-tiny": ConvNeXt((3, 3, 9, 3), (96, 192, 384, 768)),
    "vit-base": VisionTransformer(768, heads=12),
    "dinov2-small": DinoV2(384, heads=6),
    "dinov2-base": DinoV2(768, heads=12),
}
_EXAMPLE_WEIGHTS = {
    **{f"efficientnet-b{n}": f"timm/tf_efficientnet_b{n}.ns_jft_in1k" for n in range(1, 8)},
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
    "convnext-tiny": "timm/convnext_tiny.fb_in22k",
    "vit-base": "google/vit-base-patch16-224",
    "dinov2-small": "facebook/dinov2-small",
    "dinov2-base": "facebook/dinov2-base",
}


def example_weights(name: str) -> str:
    """A value of `model.weights` that fits the network `name`."""
    return f"hf://{_EXAMPLE_WEIGHTS.get(name, f'timm/{name}.a1_in1k')}"


def from_timm_name(timm_name: str) -> str:
    """Our name for a network of timm's, or timm's own if we do not have it."""
    name = timm_name.removeprefix("tf_").replace("_", "-")
    return name if name in ARCHITECTURES else timm_name


@dataclass(frozen=True)
class Application:
    """A network of `keras.applications`."""

    module: str
    """The submodule of `keras.applications` that has its `preprocess_input`."""
    function: str
    image_size: int
    min_image_size: int
    weights: ClassVar[str | None] = "imagenet, or a .h5 file"
    fine_tuning_scale: ClassVar[float] = 1
    head_scale: ClassVar[float] = 1


def _applications(
    module: str, stem: str, sizes: dict[str, int], min_image_size: int = 32
) -> dict[str, Application]:
    # Keras's ResNets are version 1. A name that differs from ours by case alone would be a trap.
    prefix = "keras." if module == "resnet" else ""
    return {
        prefix + stem + end: Application(module, stem + end, size, min_image_size)
        for end, size in sizes.items()
    }


def _at_224(*ends: str) -> dict[str, int]:
    return dict.fromkeys(ends, 224)


_B_SIZES = {f"B{n}": ARCHITECTURES[f"efficientnet-b{n}"].image_size for n in range(8)}
_V2_SIZES = {"B0": 224, "B1": 240, "B2": 260, "B3": 300, "S": 384, "M": 480, "L": 480}
APPLICATIONS = {
    **_applications("convnext", "ConvNeXt", _at_224("Tiny", "Small", "Base", "Large", "XLarge")),
    **_applications("densenet", "DenseNet", _at_224("121", "169", "201")),
    **_applications("efficientnet", "EfficientNet", _B_SIZES),
    **_applications("efficientnet_v2", "EfficientNetV2", _V2_SIZES),
    **_applications("inception_resnet_v2", "InceptionResNet", {"V2": 299}, 75),
    **_applications("inception_v3", "Inception", {"V3": 299}, 75),
    **_applications("mobilenet", "MobileNet", _at_224("")),
    **_applications("mobilenet_v2", "MobileNet", _at_224("V2")),
    **_applications("mobilenet_v3", "MobileNetV3", _at_224("Small", "Large")),
    **_applications("nasnet", "NASNet", {"Mobile": 224, "Large": 331}),
    **_applications("resnet", "ResNet", _at_224("50", "101", "152")),
    **_applications("resnet_v2", "ResNet", _at_224("50V2", "101V2", "152V2")),
    **_applications("vgg16", "VGG", _at_224("16")),
    **_applications("vgg19", "VGG", _at_224("19")),
    **_applications("xception", "Xception", {"": 299}, 71),
}
RESNETS = {name: model for name, model in ARCHITECTURES.items() if isinstance(model, ResNet)}

BACKBONES: dict[str, Architecture | Application] = {**ARCHITECTURES, **APPLICATIONS}
