"""A run's phases, and the learning rate and EMA decay of each step.

The host computes these and passes them in, so one compiled step suits a run of any length.
"""

import math
from typing import NamedTuple

from tpuline.specs.recipe import Recipe

_WARMUP_SHARE = 0.1
# ResNet's 90-epoch schedule, which is scaled to the length of the run.
_STEP_WARMUP, _STEP_DROPS = 5 / 90, (30, 60, 80)
_POLYNOMIAL_FLOOR = 1e-4


class Phase(NamedTuple):
    """A stretch of steps with an optimizer and a schedule of its own."""

    start: int
    end: int
    peak: float
    frozen: bool


def phases(recipe: Recipe) -> list[Phase]:
    first = Phase(0, recipe.steps, recipe.learning_rate, recipe.frozen_backbone)
    if not (recipe.frozen_steps and recipe.unfrozen_learning_rate):
        return [first]
    second = Phase(recipe.frozen_steps, recipe.steps, recipe.unfrozen_learning_rate, False)
    return [first._replace(end=second.start), second]


def learning_rate(recipe: Recipe, step: int) -> float:
    """The rate at `step`, which counts from 0."""
    phase = next(phase for phase in reversed(phases(recipe)) if phase.start <= step)
    at, length, peak = step - phase.start, phase.end - phase.start, phase.peak
    warmup = recipe.warmup_steps
    if recipe.schedule in ("rsqrt", "halving"):
        shape = _rsqrt if recipe.schedule == "rsqrt" else _halving
        return peak * shape(at, length, length * _WARMUP_SHARE if warmup is None else warmup)
    if warmup is None and recipe.schedule == "step":
        warmup = length * _STEP_WARMUP
    if warmup is None:
        warmup = int(length * _WARMUP_SHARE)
        if at < warmup:  # It starts above zero, so that every step of a short run learns.
            return peak * (at + 1) / (warmup + 1)
    if at < warmup:
        return peak * at / warmup

    if recipe.schedule == "constant":
        return peak
    if recipe.decay_at is not None:
        return peak / math.pow(10, sum(at >= share * length for share in recipe.decay_at))
    if recipe.schedule == "step":
        return peak / math.pow(10, sum(at * 90 >= drop * length for drop in _STEP_DROPS))
    if recipe.decay_rate and recipe.decay_steps:
        return peak * math.pow(recipe.decay_rate, at // recipe.decay_steps)
    if recipe.schedule == "polynomial":
        floor = min(peak, _POLYNOMIAL_FLOOR)
        return floor + (peak - floor) * (1 - (at - warmup) / (length - warmup + 1)) ** 2
    return peak * (1 + math.cos(math.pi * (at - warmup) / (length - warmup))) / 2


def depends_on_length(recipe: Recipe) -> bool:
    """False if a longer run has the same rates, so that this run is the start of that one."""
    return recipe.schedule not in ("constant", "rsqrt", "exponential")


def _rsqrt(at: int, length: int, warmup: float) -> float:
    """The Transformer's schedule: a linear warm-up, and then the inverse square root."""
    share = (at + 1) / max(1, warmup)
    return min(share, 1 / math.sqrt(share))


def _halving(at: int, length: int, warmup: float) -> float:
    """GNMT's schedule: a geometric warm-up from 1%, and a halving at 9/12, 10/12 and 11/12."""
    rise = math.pow(0.01, 1 - at / warmup) if at < warmup else 1
    return rise * math.pow(0.5, max(0, 12 * at // length - 8))


def ema_decay(recipe: Recipe, step: int) -> float:
    """The decay ramps up, or a short run's average would stay near the initial weights."""
    return min(recipe.ema or 0.0, (1 + step) / (10 + step))
