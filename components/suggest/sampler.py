"""Chooses the next trial's settings with Optuna. The study is rebuilt from the trials' folders."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from tpuline.specs.search_space import SearchSpace
from tpuline.specs.trials import Trial
from tpuline.specs.tune import Range

Point = dict[str, float]
_MAX_DRAWS = 2000


def next_point(
    space: SearchSpace, number: int, earlier: Sequence[tuple[Point, Trial]], seed: int
) -> Point | None:
    """A point that no trial has taken, or None if none is left."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    taken, scored = [point for point, _ in earlier], any(t.status == "scored" for _, t in earlier)
    # The first trials are random, and depend on their number alone. So those that start together
    # differ, and the rest have something to learn from.
    if number > max(3, space.parallel, space.count() // 3) and scored:
        point = _learnt_point(space, earlier, seed + number)
    else:
        point = next(itertools.islice(_random_points(space, seed), number - 1, None), {})
    if point and point not in taken:
        return point
    return next((point for point in _random_points(space, seed) if point not in taken), None)


def _random_points(space: SearchSpace, seed: int) -> Iterator[Point]:
    study, seen = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), []
    for _ in range(_MAX_DRAWS):
        if (point := _rounded(space, study.ask(_distributions(space)).params)) not in seen:
            seen.append(point)
            yield point


def _learnt_point(space: SearchSpace, earlier: Sequence[tuple[Point, Trial]], seed: int) -> Point:
    # With `constant_liar`, it keeps away from the trials that are still running.
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=seed)
    study, distributions = (
        optuna.create_study(sampler=sampler, direction="maximize"),
        _distributions(space),
    )
    for point, trial in earlier:
        # Optuna ignores a failed trial. As the worst score, it keeps others from failing alike.
        score = None if trial.status == "unfinished" else trial.metrics.get(space.metric) or 0
        params = {
            key: value if isinstance(distributions[key], FloatDistribution) else int(value)
            for key, value in point.items()
        }
        state = TrialState.RUNNING if score is None else TrialState.COMPLETE
        study.add_trial(
            optuna.trial.create_trial(
                params=params, distributions=distributions, value=score, state=state
            )
        )
    return _rounded(space, study.ask(distributions).params)


def _distributions(space: SearchSpace) -> dict[str, BaseDistribution]:
    def distribution(key: str) -> BaseDistribution:
        values = space.dimensions[key]
        if not isinstance(values, Range):
            return CategoricalDistribution(range(len(values)))
        if key in space.integers:
            return IntDistribution(int(values.low), int(values.high), values.log)
        return FloatDistribution(values.low, values.high, values.log)

    return {key: distribution(key) for key in space.dimensions}


def _rounded(space: SearchSpace, params: Mapping[str, float]) -> Point:
    """Short numbers, so that the overrides that are printed are exactly those that were tried."""

    def rounded(key: str, value: float) -> float:
        values = space.dimensions[key]
        if key in space.integers or not isinstance(values, Range):
            return value
        span = min(value, values.high - values.low) if values.log else values.high - values.low
        return min(values.high, max(values.low, round(value, 2 - math.floor(math.log10(span)))))

    return {key: rounded(key, value) for key, value in params.items()}
