"""The spec's model and training sections with every blank filled in for a given dataset."""

import math
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from tpuline.specs.architectures import MODELS
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.model import ADJUSTMENTS, HeadLayer, ModelSpec
from tpuline.specs.training import Optimizer, Precision, Schedule, TrainSpec

T = TypeVar("T")

_BATCH_SIZE = 32
# A few dozen photos make an epoch of one or two steps, so the default length has a floor.
_MIN_STEPS = 100
_EPOCHS = {"frozen": 10, "pretrained": 10, "scratch": 30}
_ADAMW_RATES = {"frozen": 1.5e-2, "pretrained": 2e-3, "scratch": 2e-3}
# These are for a batch of 256, and scale with the batch.
_SGD_RATES = {"frozen": 0.8, "pretrained": 0.1, "scratch": 0.1}
_RMSPROP_RATE = 0.016
# LARS's peak rate and warm-up epochs for batches below each size, as tensorflow/tpu has them.
_LARS = ((16_384, 10.0, 5), (32_768, 25.0, 5), (65_536, 32.0, 14), (math.inf, 35.6, 40))
_WARMUP_EPOCHS = 5


class Recipe(BaseModel):
    """Every setting that decides the trained weights, and none that does not.

    A model's key leaves out what is None. So each setting after `seed` is None at its default,
    and models that were made without it keep their keys.
    """

    model_config = ConfigDict(frozen=True)

    architecture: str
    """A model's name, or a function's import path."""
    image_size: int
    centre_crop: float
    frozen_backbone: bool
    steps: int
    batch_size: int
    optimizer: Optimizer
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    min_crop_area: float
    flip: bool
    seed: int

    head: tuple[HeadLayer, ...] | None = None
    head_init: Literal["normal", "uniform"] | None = None
    dropout: float | None = None
    drop_connect: float | None = None
    width: float | None = None
    depth: float | None = None
    norm_momentum: float | None = None
    norm_epsilon: float | None = None
    momentum: float | None = None
    schedule: Schedule | None = None
    warmup_steps: float | None = None
    decay_rate: float | None = None
    decay_steps: float | None = None
    ema: float | None = None
    frozen_steps: int | None = None
    unfrozen_learning_rate: float | None = None
    preprocessing: Literal["fast", "smooth", "paper"] | None = None
    augment: Literal["none", "autoaugment", "randaugment"] | None = None
    randaugment: tuple[int, float] | None = None
    """Its layers and its magnitude."""
    mixup: float | None = None
    keep_best_every: int | None = None
    patience: int | None = None
    precision: Precision | None = None
    engine: Literal["jax"] | None = None
    """Only when it is asked for by name. The engines draw other random numbers from one seed."""

    def differences(self, other: "Recipe") -> list[str]:
        return [name for name, value in self if value != getattr(other, name)]


def batch_size_of(train: TrainSpec, examples: int) -> int:
    return train.batch_size or min(_BATCH_SIZE, examples)


def derive_recipe(model: ModelSpec, train: TrainSpec, examples: int) -> Recipe:
    """`examples` is the size of the training split."""
    frozen = model.freeze == "backbone"
    start = "frozen" if frozen else "pretrained" if model.weights else "scratch"
    batch_size = batch_size_of(train, examples)

    def steps_in(epochs: float) -> float:
        return epochs * examples / batch_size

    steps = math.ceil(steps_in(train.epochs or _EPOCHS[start]))
    steps = train.steps or (steps if train.epochs else max(steps, _MIN_STEPS))
    scaled = train.base_learning_rate and train.base_learning_rate * batch_size / 256
    warmup = _warmup_epochs(train, batch_size)
    exponential = train.chosen_schedule == "exponential"
    keeps_best = train.keep_best or train.patience
    frozen_steps = math.ceil(steps_in(train.unfreeze_after)) if train.unfreeze_after else None
    if frozen_steps and (not frozen or frozen_steps >= steps):
        raise InvalidInputError(
            f"train.unfreeze_after: that is step {frozen_steps:,}, and the run has {steps:,}. "
            "Lower it, or train for longer."
            if frozen
            else "train.unfreeze_after: nothing is frozen. Set model.freeze to backbone."
        )
    unfrozen_rate = train.unfrozen_learning_rate or _rate(train.optimizer, "pretrained", batch_size)
    return Recipe(
        architecture=model.function or model.name,
        image_size=model.image_size or MODELS[model.name].image_size,
        centre_crop=model.centre_crop,
        frozen_backbone=frozen,
        steps=steps,
        batch_size=batch_size,
        optimizer=train.optimizer,
        learning_rate=train.learning_rate or scaled or _rate(train.optimizer, start, batch_size),
        weight_decay=train.weight_decay,
        label_smoothing=train.label_smoothing,
        min_crop_area=train.min_crop_area,
        flip=train.flip,
        seed=train.seed,
        head=model.head or None,
        head_init=_unless(model.head_init, "normal"),
        **model.model_dump(include=ADJUSTMENTS),
        momentum=_unless(train.momentum, 0.9),
        schedule=_unless(train.chosen_schedule, "cosine"),
        warmup_steps=None if warmup is None else steps_in(warmup),
        decay_rate=(train.decay_rate or 0.97) if exponential else None,
        decay_steps=steps_in(train.decay_epochs or 2.4) if exponential else None,
        ema=train.ema,
        frozen_steps=frozen_steps,
        unfrozen_learning_rate=unfrozen_rate if frozen_steps else None,
        preprocessing=_unless(train.preprocessing, "fast"),
        augment=_unless(train.augment, "none"),
        randaugment=(
            (train.augment_layers, train.augment_magnitude)
            if train.augment == "randaugment"
            else None
        ),
        mixup=train.mixup or None,
        keep_best_every=(train.eval_every or math.ceil(steps_in(1))) if keeps_best else None,
        patience=train.patience,
        precision=None if train.precision == "auto" else train.precision,
        engine="jax" if train.backend == "jax" else None,
    )


def _unless(value: T, default: object) -> T | None:
    return None if value == default else value


def _rate(optimizer: Optimizer, start: str, batch_size: int) -> float:
    if optimizer == "adamw":
        return _ADAMW_RATES[start]
    if optimizer == "lars":
        return next(rate for below, rate, _ in _LARS if batch_size < below)
    return (_RMSPROP_RATE if optimizer == "rmsprop" else _SGD_RATES[start]) * (batch_size / 256)


def _warmup_epochs(train: TrainSpec, batch_size: int) -> float | None:
    """None leaves it to the schedule, which takes a share of the run."""
    if train.warmup_epochs is not None:
        return train.warmup_epochs
    if train.optimizer == "lars":
        return next(epochs for below, _, epochs in _LARS if batch_size < below)
    return _WARMUP_EPOCHS if train.chosen_schedule == "exponential" else None
