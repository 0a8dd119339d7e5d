"""The recipe, checks and warnings that all tasks on images share."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

from tpuline.specs.architectures import from_timm_name
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import conflict
from tpuline.specs.image_sections import Augment, ImageDataSpec, ImageModelSpec, ImageTrainSpec
from tpuline.specs.recipe import Recipe, TrainingDefaults, base_recipe, none_if
from tpuline.specs.task_spec import TaskSpec

Start = Literal["frozen", "pretrained", "scratch"]
# The smallest image size that counts as a photo rather than an icon.
PHOTO_SIZE = 96
_FEW_FOR_SCRATCH = 10_000


class ImageRecipe(Recipe):
    image_size: int
    min_crop_area: float
    flip: bool
    augment: Augment | None = None
    norm_momentum: float | None = None
    norm_epsilon: float | None = None

    SHAPE_NEUTRAL: ClassVar[Mapping[str, object]] = {
        **Recipe.SHAPE_NEUTRAL,
        **{"min_crop_area": 1, "flip": False},
        **dict.fromkeys(("augment", "norm_momentum", "norm_epsilon")),
    }

    @property
    def trains_batch_norms(self) -> bool:
        return not self.frozen_backbone

    def backbone(self) -> tuple[str, int]:
        """The backbone's name, and how many stages of it the model has if it is a ResNet."""
        return self.architecture, 4

    def describe_model(self) -> str:
        return f"{self.architecture} at {self.image_size} pixels"


class ImageTaskSpec(TaskSpec):
    """The base of the room of a task that puts a head on an image backbone."""

    Data: type[ImageDataSpec] = ImageDataSpec

    def defaults_for(self, model: ImageModelSpec, start: Start) -> TrainingDefaults:
        return self.info.defaults._replace(epochs=30 if start == "scratch" else 10)

    def default_crop_area(self, model: ImageModelSpec) -> float:
        return 0.5

    def image_recipe(
        self, architecture: str, model: ImageModelSpec, train: ImageTrainSpec, dataset: DatasetInfo
    ) -> ImageRecipe:
        frozen, examples = model.freeze == "backbone", dataset.examples["train"]
        start: Start = "frozen" if frozen else "pretrained" if model.weights else "scratch"
        defaults = self.defaults_for(model, start)
        base = base_recipe(self.info.name, architecture, train, examples, defaults)
        settings = {**dict(base), "frozen_backbone": frozen}
        if train.unfreeze_after:
            frozen_steps = math.ceil(train.unfreeze_after * examples / base.batch_size)
            _require_a_second_phase(frozen, frozen_steps, base.steps)
            rate = self.defaults_for(model, "pretrained").learning_rate
            settings["frozen_steps"] = frozen_steps
            settings["unfrozen_learning_rate"] = train.unfrozen_learning_rate or rate(
                train.optimizer, base.batch_size
            )
        return ImageRecipe(
            **settings,
            image_size=model.image_size or self.models[model.name].image_size,
            min_crop_area=train.min_crop_area or self.default_crop_area(model),
            flip=train.flip,
            augment=none_if(train.augment, "none"),
            norm_momentum=model.norm_momentum,
            norm_epsilon=model.norm_epsilon,
        )

    def check_backbone(self, model: ImageModelSpec, min_image_size: int) -> None:
        """The checks on `image_size`, `freeze` and `weights` that each image task makes."""
        if model.image_size and model.image_size < min_image_size:
            raise conflict(
                "model.image_size", f"{model.name} needs at least {min_image_size}. Raise it."
            )
        if model.freeze == "backbone" and not model.weights:
            raise conflict(
                "model.freeze",
                "a frozen backbone would stay random. "
                "Give model.weights, or set model.freeze to none.",
            )
        request = self.weights_request(model)
        named = re.match(r"hf://timm/([^.@]+)", model.weights or "")
        if request and named and (network := from_timm_name(named[1])) != request.backbone:
            part = "model" if request.key == "name" else request.key
            raise conflict(
                "model.weights",
                f"these weights are for {network}, and the {part} is {request.backbone}. "
                f"{request.advice(network)}",
            )

    def warnings(
        self, data: ImageDataSpec, model: ImageModelSpec, recipe: ImageRecipe, dataset: DatasetInfo
    ) -> Iterator[tuple[str, str]]:
        examples = dataset.examples["train"]
        from_scratch = not model.weights and recipe.architecture in self.models
        if from_scratch and examples < _FEW_FOR_SCRATCH and recipe.image_size >= PHOTO_SIZE:
            yield (
                "no_pretraining",
                f"{examples:,} images are few to train {model.name} from random weights; "
                "a network with pretrained model.weights usually scores far higher",
            )
        if recipe.batch_size == 1 and recipe.trains_batch_norms:
            yield "small_batch", "batch norms learn poorly with a train.batch_size of 1"
        if data.max_side and data.max_side < recipe.image_size:
            yield (
                "small_max_side",
                f"data.max_side ({data.max_side:,}) is below the {recipe.image_size:,} pixels "
                "that the network sees, so it trains on blurred images and serves sharp ones",
            )


def _require_a_second_phase(frozen: bool, frozen_steps: int, steps: int) -> None:
    if not frozen:
        raise InvalidInputError(
            "train.unfreeze_after: nothing is frozen. Set model.freeze to backbone."
        )
    if frozen_steps >= steps:
        raise InvalidInputError(
            f"train.unfreeze_after: that is step {frozen_steps:,}, and the run has {steps:,}. "
            "Lower it, or train for longer."
        )
