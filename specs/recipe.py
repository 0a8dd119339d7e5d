"""The spec's model and training sections with every blank filled in for a given dataset."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict

from tpuline.specs.architectures import ARCHITECTURES
from tpuline.specs.run import ModelSpec, TrainSpec

_BATCH_SIZE = 32
# A few dozen photos make an epoch of one or two steps, so the default length has a floor.
_MIN_STEPS = 100
_EPOCHS = {"frozen": 10, "pretrained": 10, "scratch": 30}
# For SGD the rate is that of a batch of 256, and scales with the batch.
_LEARNING_RATES = {
    "adamw": {"frozen": 1.5e-2, "pretrained": 2e-3, "scratch": 2e-3},
    "sgd": {"frozen": 0.8, "pretrained": 0.1, "scratch": 0.1},
}


class Recipe(BaseModel):
    """Every setting that decides the trained weights, and none that does not."""

    model_config = ConfigDict(frozen=True)

    architecture: str
    image_size: int
    centre_crop: float
    frozen_backbone: bool
    steps: int
    batch_size: int
    optimizer: Literal["adamw", "sgd"]
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    min_crop_area: float
    flip: bool
    seed: int


def derive_recipe(model: ModelSpec, train: TrainSpec, examples: int) -> Recipe:
    """`examples` is the size of the training split."""
    frozen = model.freeze == "backbone"
    start = "frozen" if frozen else "pretrained" if model.weights else "scratch"
    batch_size = train.batch_size or min(_BATCH_SIZE, examples)
    steps = math.ceil((train.epochs or _EPOCHS[start]) * examples / batch_size)
    rate = _LEARNING_RATES[train.optimizer][start]
    if train.optimizer == "sgd":
        rate *= batch_size / 256
    return Recipe(
        architecture=model.name,
        image_size=model.image_size or ARCHITECTURES[model.name].image_size,
        centre_crop=model.centre_crop,
        frozen_backbone=frozen,
        steps=train.steps or (steps if train.epochs else max(steps, _MIN_STEPS)),
        batch_size=batch_size,
        optimizer=train.optimizer,
        learning_rate=train.learning_rate or rate,
        weight_decay=train.weight_decay,
        label_smoothing=train.label_smoothing,
        min_crop_area=train.min_crop_area,
        flip=train.flip,
        seed=train.seed,
    )
