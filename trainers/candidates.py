"""The weights that would ship if training ended now, and how they score."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tpuline.specs.manifests import Metrics, ScorePoint
from tpuline.trainers.engines import Steps
from tpuline.trainers.learner import Learner, is_weight, learning_norms
from tpuline.trainers.workload import Batch


def candidate(
    learner: Learner, steps: Steps, batches: Callable[[], Iterable[Batch]], count: int
) -> list[np.ndarray]:
    """A value for each of the model's variables. The devices keep what they had.

    With a moving average, that is the candidate. Otherwise the batch norms are measured again on
    `count` batches: their statistics trail the weights by tens to hundreds of steps, so after a
    short run they describe another network, and a model that has learnt scores as by chance.
    """
    variables, raw = learner.variables["model"], steps.read("model")
    if averages := steps.read("average"):
        return [averages.pop(0) if is_weight(v) else raw[n] for n, v in enumerate(variables)]
    momenta = {
        id(statistic): norm.momentum
        for norm in learning_norms(learner.model)
        for statistic in (norm.moving_mean, norm.moving_variance)
        if norm.momentum < 1
    }
    moving = {n: momenta[id(v)] for n, v in enumerate(variables) if id(v) in momenta}
    if not moving:
        return raw
    steps.write("model", [array * 0 if n in moving else array for n, array in enumerate(raw)])
    for batch in itertools.islice(batches(), count):
        steps.observe(batch)
    seen = steps.read("model")
    steps.write("model", raw)
    # An average that starts from 0 falls short by a known factor.
    return [seen[n] / (1 - moving[n] ** count) if n in moving else a for n, a in enumerate(raw)]


def score(
    steps: Steps, weights: Sequence[np.ndarray], batches: Iterable[Batch], names: Sequence[str]
) -> Metrics:
    raw = steps.read("model")
    steps.write("model", weights)
    *sums, weight = np.array([steps.measure(batch) for batch in batches], np.float64).sum(axis=0)
    steps.write("model", raw)
    return {
        name: float(total / weight) if math.isfinite(total) else None
        for name, total in zip(names, sums, strict=True)
    }


def best_of(scores: Sequence[ScorePoint]) -> ScorePoint:
    """By the main metric, and then by the loss. Of equals, the earliest."""

    def rank(point: ScorePoint) -> tuple[float, float]:
        main, *_, loss = point.metrics.values()
        return (-math.inf, -math.inf) if main is None or loss is None else (main, -loss)

    return max(scores, key=rank)
