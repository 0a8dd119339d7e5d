"""The spec keys, recipe and presets that the tasks which label whole images share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from tpuline.specs.addresses import in_bucket
from tpuline.specs.architectures import (
    APPLICATIONS,
    BACKBONES,
    ConvNeXt,
    EfficientNet,
    VisionTransformer,
    example_weights,
)
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.fields import DropRate, Section, conflict
from tpuline.specs.image_sections import ImageModelSpec, ImageTrainSpec
from tpuline.specs.image_task import ImageRecipe, ImageTaskSpec, Start
from tpuline.specs.model import IMAGENET, RESNET18_WEIGHTS, CustomModelSpec, WeightsRequest
from tpuline.specs.presets import Preset, merge
from tpuline.specs.recipe import TrainingDefaults, none_if

# What a spec that names no model gets. docs/figures.md compares the image sizes.
DEFAULT_MODEL: Mapping[str, Any] = {
    "name": "dinov2-small",
    "weights": example_weights("dinov2-small"),
    "image_size": 154,
    "freeze": "backbone",
}
DEFAULTS = TrainingDefaults(batch_size=32, min_steps=100)
_FROZEN_TRANSFORMER_DROPOUT = 0.5
_EFFICIENTNET_KEYS = ("drop_connect", "width", "depth")
# What a model function decides for itself.
_NETWORK_KEYS = (
    *("name", "weights", "freeze", "head", "head_init", "dropout", *_EFFICIENTNET_KEYS),
    *("norm_epsilon", "norm_momentum"),
)


class HeadLayer(Section):
    """Layers between the pooled features and the last layer, in the order of these keys."""

    dense: int | None = Field(default=None, gt=0, le=65_536)
    """The units of a dense layer."""
    batch_norm: bool = False
    """Adds a batch norm."""
    activation: Literal["relu", "gelu", "swish", "tanh", "linear"] | None = None
    """Unset: relu after a dense layer."""
    dropout: DropRate | None = None
    """The share of units to drop."""


class ClassifierModel(ImageModelSpec, CustomModelSpec):
    view: Literal["auto", "centre", "whole"] = "auto"
    """What a classifier sees. `auto` is the whole image if many are wide, or else the centre."""
    centre_crop: float = Field(default=0.875, gt=0, le=1)
    """The share of the short side that the `centre` view keeps. Giving it picks that view."""
    head: tuple[HeadLayer, ...] = ()
    """Extra layers before the last one, such as [{dense: 256, dropout: 0.5}]."""
    head_init: Literal["normal", "uniform"] = "normal"
    """The last layer's initializer: `normal` as in ResNet, or `uniform` as in EfficientNet."""
    dropout: DropRate | None = None
    """A classifier's dropout on its pooled features. Unset: the model's own."""
    drop_connect: DropRate | None = None
    """How often an EfficientNet drops its deepest block. Unset: 0.2."""
    width: float | None = Field(default=None, ge=0.1, le=10)
    """An EfficientNet's width coefficient. Unset: the paper's."""
    depth: float | None = Field(default=None, ge=0.1, le=10)
    """An EfficientNet's depth coefficient. Unset: the paper's."""

    @model_validator(mode="before")
    @classmethod
    def _implied_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        if "centre_crop" in values:
            values = {"view": "centre", **values}
        if values.get("function"):
            return {**values, "code": values.get("code") or "."}
        if not {"name", "weights"} & values.keys():
            return {**DEFAULT_MODEL, **values}
        # These networks are of little use without their weights. Others start from random ones.
        name = str(values.get("name"))
        if isinstance(BACKBONES.get(name), VisionTransformer | ConvNeXt):
            return {"weights": example_weights(name), **values}
        return values

    @field_validator("name", mode="before")
    @classmethod
    def _without_keras_prefix(cls, value: object) -> object:
        for name, network in APPLICATIONS.items():
            if value in (f"keras.{network.function}", f"keras.applications.{network.function}"):
                return name
        return value


class ClassifierTrain(ImageTrainSpec):
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread over all classes."""
    preprocessing: Literal["fast", "smooth", "paper"] = "fast"
    """How images are decoded and resized."""
    mixup: float = Field(default=0, ge=0)
    """Mixup's alpha, such as 0.2. 0 turns it off."""
    balance: bool = False
    """Train as if every class were equally common, so that rare ones are not ignored."""


class ClassifierRecipe(ImageRecipe):
    centre_crop: float
    label_smoothing: float
    head: tuple[HeadLayer, ...] | None = None
    head_init: Literal["normal", "uniform"] | None = None
    dropout: float | None = None
    drop_connect: float | None = None
    width: float | None = None
    depth: float | None = None
    preprocessing: Literal["fast", "smooth", "paper"] | None = None
    randaugment: tuple[int, float] | None = None
    """RandAugment's layers and magnitude."""
    mixup: float | None = None
    whole_image: Literal[True] | None = None
    """True if the network sees the whole image stretched to a square, and not a central crop."""
    balance: Literal[True] | None = None

    SHAPE_NEUTRAL: ClassVar[Mapping[str, object]] = {
        **ImageRecipe.SHAPE_NEUTRAL,
        **{"centre_crop": 1, "label_smoothing": 0.1},
        **dict.fromkeys(("head_init", "preprocessing", "randaugment", "whole_image", "balance")),
    }

    def backbone(self) -> tuple[str, int]:
        scaled = " with another width or depth" if self.width or self.depth else ""
        return self.architecture + scaled, 4

    def network(self) -> dict[str, Any]:
        # A transformer has a weight for each position, and so may a model function's network.
        backbone = BACKBONES.get(self.architecture)
        any_size = backbone and not isinstance(backbone, VisionTransformer)
        keys = {"head", "width", "depth", *(() if any_size else ["image_size"])}
        return {"model": self.architecture, **self.model_dump(include=keys)}


_PAPER = {"min_crop_area": 0.08, "flip": True, "preprocessing": "paper"}
_RESNET = {**_PAPER, "epochs": 90, "weight_decay": 1e-4}
_EFFICIENTNET = {
    **_PAPER,
    "epochs": 350,
    "batch_size": 2048,
    "optimizer": "rmsprop",
    "weight_decay": 1e-5,
    "label_smoothing": 0.1,
    "ema": 0.9999,
}
_B0 = {"name": "efficientnet-b0", "head_init": "uniform"}
# Each optimizer brings its paper's learning rate and schedule: see `specs/recipe.py`.
_PRESETS: dict[str, Preset] = {
    "finetune": {
        "model": {"name": "resnet18", "weights": RESNET18_WEIGHTS},
        "train": {"flip": True},
    },
    "frozen": {
        "model": {
            "name": "resnet18",
            "weights": RESNET18_WEIGHTS,
            "image_size": 160,
            "freeze": "backbone",
        },
        "train": {"epochs": 5, "min_steps": DEFAULTS.min_steps, "flip": True},
    },
    "small-images": {
        "model": {"name": "resnet18", "image_size": 32, "view": "auto", "centre_crop": 1.0},
        "train": {"min_crop_area": 1.0},
    },
    "resnet50": {
        "model": {"name": "resnet50"},
        "train": {**_RESNET, "batch_size": 1024, "optimizer": "nesterov", "label_smoothing": 0.0},
    },
    "resnet50-lars": {
        "model": {"name": "resnet50"},
        "train": {**_RESNET, "batch_size": 16_384, "optimizer": "lars", "label_smoothing": 0.1},
    },
    "efficientnet": {"model": _B0, "train": _EFFICIENTNET},
    "efficientnet-autoaugment": {
        "model": _B0,
        "train": {**_EFFICIENTNET, "augment": "autoaugment"},
    },
    "efficientnet-randaugment": {
        "model": _B0,
        "train": {**_EFFICIENTNET, "augment": "randaugment"},
    },
}


class ClassifierSpec(ImageTaskSpec):
    """The `TaskSpec` base of tasks that put one dense head on a backbone's pooled features."""

    models, presets = BACKBONES, _PRESETS
    Model, Train, recipe_class = ClassifierModel, ClassifierTrain, ClassifierRecipe

    def apply_preset(self, preset: Preset, values: Mapping[str, Any]) -> dict[str, Any]:
        model = values["model"] if isinstance(values.get("model"), Mapping) else {}
        preset_model = dict(preset.get("model", {}))
        if model.get("function"):
            kept = preset_model.keys() & {"image_size", "view", "centre_crop"}
            preset_model = {key: preset_model[key] for key in kept}
        if "centre_crop" in model:
            preset_model.pop("view", None)
        return merge({**preset, "model": preset_model}, values)

    def check(self, model: ClassifierModel, train: ClassifierTrain) -> None:
        for key in _NETWORK_KEYS if model.function else ():
            if getattr(model, key) != ClassifierModel.model_fields[key].default:
                raise conflict(
                    f"model.{key}",
                    "model.function builds the whole network, with its weights and its frozen "
                    f"layers. Remove model.{key}.",
                )
        network = BACKBONES[model.name]
        for key in _EFFICIENTNET_KEYS:
            if getattr(model, key) is not None and not isinstance(network, EfficientNet):
                raise conflict(
                    f"model.{key}", "only efficientnet-b0 to b7 have it. Remove the key."
                )
        if model.weights and (problem := _weights_problem(model.name, model.weights)):
            raise conflict("model.weights", problem)
        if model.weights and (model.width or model.depth):
            raise conflict(
                "model.weights",
                "pretrained weights fit only the paper's width and depth. Remove model.width and "
                "model.depth, or set model.weights to null.",
            )
        self.check_backbone(model, network.min_image_size)

    def weights_request(self, model: ImageModelSpec) -> WeightsRequest | None:
        return WeightsRequest(model.weights, model.name) if model.weights else None

    def defaults_for(self, model: ImageModelSpec, start: Start) -> TrainingDefaults:
        defaults = super().defaults_for(model, start)
        network = BACKBONES[model.name]
        scale = network.fine_tuning_scale if start == "pretrained" else 1
        if start == "frozen":
            defaults, scale = defaults._replace(adamw_rate=1.5e-2, sgd_rate=0.8), network.head_scale
        return defaults._replace(
            adamw_rate=defaults.adamw_rate * scale, sgd_rate=defaults.sgd_rate * scale
        )

    def default_crop_area(self, model: ImageModelSpec) -> float:
        """1, or no crop, for a frozen transformer: each crop would cost a pass of the backbone."""
        return 1 if _is_frozen_transformer(model) else super().default_crop_area(model)

    def resolve(
        self, model: ClassifierModel, train: ClassifierTrain, dataset: DatasetInfo
    ) -> ClassifierRecipe:
        wide = dataset.image_stats.elongated and train.preprocessing != "paper"
        randaugment = train.augment_layers, train.augment_magnitude
        usual_dropout = _FROZEN_TRANSFORMER_DROPOUT if _is_frozen_transformer(model) else None
        return ClassifierRecipe(
            **dict(self.image_recipe(model.function or model.name, model, train, dataset)),
            **model.model_dump(include={"centre_crop", *_EFFICIENTNET_KEYS}),
            dropout=usual_dropout if model.dropout is None else model.dropout,
            label_smoothing=train.label_smoothing,
            head=model.head or None,
            head_init=none_if(model.head_init, "normal"),
            preprocessing=none_if(train.preprocessing, "fast"),
            randaugment=randaugment if train.augment == "randaugment" else None,
            mixup=train.mixup or None,
            balance=train.balance or None,
            whole_image=model.view == "whole" or (model.view == "auto" and wide) or None,
        )


def _is_frozen_transformer(model: ImageModelSpec) -> bool:
    return model.freeze == "backbone" and isinstance(BACKBONES[model.name], VisionTransformer)


def _weights_problem(name: str, weights: str) -> str | None:
    """Why the network `name` cannot load `weights`, if that shows without opening them."""
    if name in APPLICATIONS and in_bucket(weights):
        return f"{name} takes no weights from a bucket. Download the file, and give its path."
    if name not in APPLICATIONS and weights == IMAGENET:
        return (
            f"only Keras's networks take {IMAGENET}. For {name}, write {example_weights(name)}, or "
            "set model.weights to null."
        )
    if name in APPLICATIONS and weights != IMAGENET and not weights.endswith(".h5"):
        return (
            f"{name} takes Keras's weights. Write {IMAGENET}, give a .h5 file of the network "
            "without its top, or set model.weights to null."
        )
    return None
