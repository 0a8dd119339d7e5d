"""The training loop. It knows nothing of the task."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import LossPoint
from tpuline.specs.progress import Progress, Tick, silent
from tpuline.specs.recipe import Recipe
from tpuline.trainers import engine
from tpuline.trainers.checkpoints import Checkpoints, Position
from tpuline.trainers.optimizers import build_optimizer

# From a step to the endless (inputs, targets) batches that start there.
Batches = Callable[[int], Iterable[tuple[Any, Any]]]

_HISTORY_POINTS = 100
_SETTLING_BATCHES = 20


@dataclass(frozen=True)
class Fit:
    resumed_from: int
    history: tuple[LossPoint, ...]


def fit(
    model: keras.Model,
    loss: engine.Loss,
    batches: Batches,
    recipe: Recipe,
    checkpoints: Checkpoints,
    progress: Progress = silent,
) -> Fit:
    """Train `model` in place, from the newest checkpoint if there is one."""
    optimizer = build_optimizer(recipe, model)
    variables = [*model.variables, *optimizer.variables]
    start = checkpoints.restore(variables)
    history = list(start.history)
    learn = engine.train_step(model, optimizer, loss)
    resumed = f", resumed from step {start.step:,}" if start.step else ""
    stride = math.ceil(recipe.steps / _HISTORY_POINTS)
    recent: list[float] = []

    stream = iter(batches(start.step))
    for step in range(start.step + 1, recipe.steps + 1):
        value = float(learn(*next(stream)))
        if not math.isfinite(value):
            raise TpulineError(
                f"The loss became {value} at step {step:,} of {recipe.steps:,}: training diverged. "
                f"Lower train.learning_rate (it is {recipe.learning_rate:g})."
            )
        recent.append(value)
        last = step == recipe.steps
        if last or step % stride == 0:
            history.append(LossPoint(step=step, loss=statistics.fmean(recent)))
            recent.clear()
        if last or checkpoints.due(step):
            checkpoints.save(variables, Position(step=step, history=tuple(history)))
        progress(Tick("training", step, recipe.steps, "steps", f"loss {value:.3f}{resumed}"))

    _settle_batch_norms(model, stream, min(_SETTLING_BATCHES, recipe.steps), progress)
    return Fit(start.step, tuple(history))


def _settle_batch_norms(
    model: keras.Model, stream: Iterable[tuple[Any, Any]], count: int, progress: Progress
) -> None:
    """Measure the batch-norm statistics of the final weights.

    The moving averages trail the weights by tens to hundreds of steps. After a short run they
    describe another network, and a model that has learnt would score no better than chance.
    """
    norms = [
        layer
        for layer in model.layers
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]
    if not norms:
        return
    moving = [v for norm in norms for v in (norm.moving_mean, norm.moving_variance)]
    sums = [np.zeros(variable.shape) for variable in moving]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0  # Each batch then leaves its own statistics in the variables.
    forward = engine.forward_step(model, training=True)
    for done, (inputs, _) in enumerate(itertools.islice(stream, count), 1):
        forward(inputs)
        for total, variable in zip(sums, moving, strict=True):
            total += variable.numpy()
        progress(Tick("measuring batch norms", done, count, "batches"))
    for total, variable in zip(sums, moving, strict=True):
        variable.assign(total / count)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
