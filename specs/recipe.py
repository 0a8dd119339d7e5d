"""The recipe: a spec's `model` and `train` sections, with every default resolved for a dataset."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import BeforeValidator, SerializeAsAny

from tpuline.specs.fields import FrozenModel
from tpuline.specs.migrations import VERSION_1_KEY_FIELDS, upgrade_recipe
from tpuline.specs.tasks import task_spec
from tpuline.specs.train import BaseTrainSpec, Optimizer, Precision, Schedule

T = TypeVar("T")
_RMSPROP_RATE = 0.016
# LARS's peak rate and warm-up epochs for batches below each size, as tensorflow/tpu has them.
_LARS = ((16_384, 10.0, 5), (32_768, 25.0, 5), (65_536, 32.0, 14), (math.inf, 35.6, 40))
_WARMUP_EPOCHS = 5


class TrainingDefaults(NamedTuple):
    """What a task trains with when the spec does not say."""

    batch_size: int
    min_steps: int
    """An epoch of a small dataset is only a few steps, so the default length has a floor."""
    epochs: float = 30
    adamw_rate: float = 2e-3
    sgd_rate: float = 0.1
    """For a batch of 256. It scales with the batch."""

    def learning_rate(self, optimizer: Optimizer, batch_size: int) -> float:
        if optimizer == "adamw":
            return self.adamw_rate
        if optimizer == "lars":
            return next(rate for below, rate, _ in _LARS if batch_size < below)
        return (_RMSPROP_RATE if optimizer == "rmsprop" else self.sgd_rate) * (batch_size / 256)


class WarmStart(FrozenModel):
    """The registered version whose weights training starts from."""

    version: int
    digest: str
    renamed: dict[str, str] = {}
    """Today's name of each class that was renamed since, by its name in that version."""


class Recipe(FrozenModel):
    """Every setting that decides the trained weights, and no other. Each task adds its own.

    A model's key leaves out the settings that are None. Give a new setting None as its default,
    so that existing models keep their keys.
    """

    task: str
    architecture: str
    """A model's name, or a model function's import path."""
    steps: int
    batch_size: int
    optimizer: Optimizer
    learning_rate: float
    weight_decay: float
    seed: int
    frozen_backbone: bool = False
    frozen_steps: int | None = None
    """The step after which a frozen backbone trains too, at `unfrozen_learning_rate`."""
    unfrozen_learning_rate: float | None = None
    momentum: float | None = None
    beta2: float | None = None
    epsilon: float | None = None
    clip_norm: float | None = None
    decayed: Literal["kernels", "all"] | None = None
    bias_gradient: float | None = None
    schedule: Schedule | None = None
    warmup_steps: float | None = None
    decay_at: tuple[float, ...] | None = None
    decay_rate: float | None = None
    decay_steps: float | None = None
    ema: float | None = None
    keep_best_every: int | None = None
    patience: int | None = None
    target: dict[str, float] | None = None
    precision: Precision | None = None
    engine: Literal["jax"] | None = None
    """Set only if the spec names JAX. The engines draw different random numbers from one seed."""
    warm_start: WarmStart | None = None
    trial: str | None = None
    """The id of a search's trial. It keeps one trial from continuing another's training."""

    SHAPE_NEUTRAL: ClassVar[Mapping[str, object]] = {
        **{"steps": 1, "learning_rate": 1, "weight_decay": 1e-4, "seed": 0},
        **dict.fromkeys(("frozen_steps", "unfrozen_learning_rate", "beta2", "epsilon", "decayed")),
        **dict.fromkeys(("bias_gradient", "schedule", "warmup_steps", "decay_at", "decay_rate")),
        **dict.fromkeys(("decay_steps", "keep_best_every", "patience", "target", "engine")),
        **dict.fromkeys(("warm_start", "trial")),
    }
    """A fixed value for each setting that does not change the size of a compiled step."""

    def shape_only(self) -> Self:
        """The recipe of the phase that needs most memory, so that `plan` can share its results."""
        frozen = self.frozen_backbone and not self.frozen_steps
        return self.model_copy(update={**self.SHAPE_NEUTRAL, "frozen_backbone": frozen})

    def key_fields(self) -> dict[str, Any]:
        """What the recipe adds to a model's key. The records' key already holds the task."""
        return VERSION_1_KEY_FIELDS | self.model_dump(exclude_none=True, exclude={"task"})

    def network(self) -> dict[str, Any]:
        """The settings that decide the weights' shapes. A warm start needs the champion's."""
        return {"model": self.architecture, **self.model_dump(exclude=set(Recipe.model_fields))}

    def warm_started(self, start: WarmStart, share: float) -> Self:
        """This recipe from `start`, with its whole schedule scaled to `share` of the steps."""
        steps = max(2 if self.frozen_steps else 1, math.floor(self.steps * share))
        changes = {
            "steps": steps,
            "frozen_steps": self.frozen_steps
            and min(steps - 1, math.ceil(self.frozen_steps * share)),
            "warmup_steps": self.warmup_steps and self.warmup_steps * share,
            "decay_steps": self.decay_steps and self.decay_steps * share,
        }
        return self.model_copy(update={**changes, "warm_start": start})

    def describe_model(self) -> str:
        """Such as `ssd on resnet18 at 300 pixels`."""
        return self.architecture

    def reached(self, metrics: Mapping[str, float | None]) -> bool:
        """True if there is a target, and `metrics` meet all of it."""
        scores = {name: score for name, score in metrics.items() if score is not None}
        targets = (self.target or {}).items()
        return bool(targets) and all(scores.get(name, -1) >= least for name, least in targets)

    def differences(self, other: "Recipe") -> list[str]:
        """The names of the settings that have another value in `other`."""
        other_values: dict[str, Any] = dict(other)
        names = []
        for name, value in self:
            if isinstance(value, FrozenModel) and name != "warm_start" and name in other_values:
                names += [key for key, inner in value if inner != getattr(other_values[name], key)]
            elif value != other_values.get(name):
                names.append(name)
        return list(dict.fromkeys(names))


def parse_recipe(values: Any) -> Recipe:
    """A stored recipe, as an instance of its task's own class."""
    if not isinstance(values, Mapping):
        return Recipe.model_validate(values)
    upgraded = upgrade_recipe(values)
    return task_spec(upgraded["task"]).recipe_class.model_validate(upgraded)


# The type of a manifest's field that holds any task's recipe.
TaskRecipe = Annotated[SerializeAsAny[Recipe], BeforeValidator(parse_recipe)]


def base_recipe(
    task: str, architecture: str, train: BaseTrainSpec, epoch_size: int, defaults: TrainingDefaults
) -> Recipe:
    """Resolve the settings that all tasks share. A task passes `**dict(base)` to its own class."""
    batch_size = train.batch_size or min(defaults.batch_size, epoch_size)

    def steps_in(epochs: float) -> float:
        return epochs * epoch_size / batch_size

    min_steps = train.min_steps or (0 if train.epochs else defaults.min_steps)
    scaled_rate = train.base_learning_rate and train.base_learning_rate * batch_size / 256
    default_rate = defaults.learning_rate(train.optimizer, batch_size)
    warmup_epochs = _warmup_epochs(train, batch_size)
    exponential = train.chosen_schedule == "exponential"
    return Recipe(
        task=task,
        architecture=architecture,
        steps=train.steps or max(min_steps, math.ceil(steps_in(train.epochs or defaults.epochs))),
        batch_size=batch_size,
        learning_rate=train.learning_rate or scaled_rate or default_rate,
        **train.model_dump(include={"optimizer", "weight_decay", "seed", "ema", "patience"}),
        **train.model_dump(include={"beta2", "epsilon", "clip_norm", "decay_at", "decayed"}),
        momentum=none_if(train.momentum, 0.9),
        bias_gradient=none_if(train.bias_gradient, 1),
        schedule=none_if(train.chosen_schedule, "cosine"),
        warmup_steps=train.warmup_steps if warmup_epochs is None else steps_in(warmup_epochs),
        decay_rate=(train.decay_rate or 0.97) if exponential else None,
        decay_steps=steps_in(train.decay_epochs or 2.4) if exponential else None,
        keep_best_every=(train.eval_every or math.ceil(steps_in(1))) if train.keeps_best else None,
        target=train.target or None,
        precision=None if train.precision == "auto" else train.precision,
        engine="jax" if train.backend == "jax" else None,
    )


def none_if(value: T, default: object) -> T | None:
    """None for a setting at its default, which keeps it out of the model's key."""
    return None if value == default else value


def _warmup_epochs(train: BaseTrainSpec, batch_size: int) -> float | None:
    """None leaves the warm-up to `warmup_steps`, or to the schedule's own share of the run."""
    if train.warmup_epochs is not None or train.warmup_steps is not None:
        return train.warmup_epochs
    if train.optimizer == "lars":
        return next(epochs for below, _, epochs in _LARS if batch_size < below)
    return _WARMUP_EPOCHS if train.chosen_schedule == "exponential" else None
