"""Turns a spec's `tune` section into the settings that trials can take, and checks them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tpuline.specs.error_messages import describe
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import FrozenModel
from tpuline.specs.loader import load_spec, nested
from tpuline.specs.presets import merge
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import ModelSpec, TrainSpec
from tpuline.specs.tasks import task_spec
from tpuline.specs.trials import Dimensions
from tpuline.specs.tune import Range

# These keys bring defaults or files with them, so each combination is resolved beforehand.
_VARIANT_KEYS = (
    *("preset", "model", "train"),
    *(f"model.{key}" for key in ("name", "weights", "backbone", "function", "code")),
)
_MAX_VARIANTS = 32


class Variant(FrozenModel):
    """The sections for one combination of models, weights and presets."""

    choices: dict[str, int]
    model: ModelSpec
    train: TrainSpec


class SearchSpace(FrozenModel):
    trials: int
    parallel: int
    metric: str
    dimensions: Dimensions
    integers: tuple[str, ...]
    """The keys whose ranges hold only whole numbers."""
    variants: tuple[Variant, ...]

    def count(self) -> int:
        """The number of trials: fewer than were asked for, if there are fewer combinations."""

        def size(key: str) -> float:
            if not isinstance(values := self.dimensions[key], Range):
                return len(values)
            return values.high - values.low + 1 if key in self.integers else math.inf

        return int(min(self.trials, math.prod(map(size, self.dimensions))))

    def overrides(self, point: Mapping[str, float]) -> dict[str, Any]:
        """The value of each key. `point` is as in `TrialSetup`."""
        return {
            key: point[key] if isinstance(values, Range) else values[int(point[key])]
            for key, values in self.dimensions.items()
        } | {key: int(point[key]) for key in self.integers}

    def sections(self, point: Mapping[str, float]) -> tuple[ModelSpec, TrainSpec]:
        variant = next(v for v in self.variants if v.choices.items() <= point.items())
        values = variant.model_dump(exclude={"choices"})
        for key, value in self.overrides(point).items():
            values = values if key in variant.choices else merge(values, nested(key, value))
        try:
            changed = Variant.model_validate({**values, "choices": {}})
        except ValidationError as error:
            raise InvalidInputError(describe(error, {(): "tune.search"})) from None
        return changed.model, changed.train


class Search(NamedTuple):
    spec: RunSpec
    """The spec with the first value of each key."""
    space: SearchSpace
    extremes: Sequence[RunSpec]
    """A spec for each variant, and for each other choice and each end of a range."""


def load_search(path: str | Path, overrides: Sequence[str] = ()) -> Search:
    """Read the spec at `path` for `tpuline tune`. Raises if any value to try is not valid."""
    spec = load_spec(path, overrides)
    if spec.tune is None:
        raise InvalidInputError(
            f"{path}: tune: the spec has no search. Add one, as in "
            "tune: {search: {train.learning_rate: {low: 1e-4, high: 1e-1, log: true}}}."
        )
    if spec.train.cluster:
        raise InvalidInputError("train.cluster: a search runs on one machine, or --on vertex.")
    search = spec.tune.search
    samples = {key: _ends(v) if isinstance(v, Range) else v for key, v in search.items()}
    # A champion was trained on the examples that trials are judged on, so none starts from it.
    own = ("train.warm_start=null", "train.checkpoints=null")

    def load(positions: Mapping[str, int]) -> RunSpec:
        chosen = {key: values[positions.get(key, 0)] for key, values in samples.items()}
        loaded = load_spec(path, [*overrides, *own], choices=chosen)
        if loaded.data != spec.data:
            raise InvalidInputError(
                f"{path}: tune.search: {loaded.preset or loaded.model.name} has other defaults "
                "for `data`, and a search converts the data once. Write those keys in the spec: "
                + ", ".join(f"data.{k}" for k, v in loaded.data if v != getattr(spec.data, k))
            )
        return loaded

    variants = [(choices, load(choices)) for choices in _combinations(samples)]
    dimensions, integers, extremes = dict(search), [], [loaded for _, loaded in variants]
    for key in (key for key in search if key not in _VARIANT_KEYS):
        specs = [load({key: position}) for position in range(len(samples[key]))]
        section, _, name = key.partition(".")
        typed = [getattr(one, section).model_dump(mode="json")[name] for one in specs]
        extremes += specs[1:]
        if not isinstance(search[key], Range):
            dimensions[key] = tuple(typed)
        elif type(typed[0]) is int:
            integers.append(key)
        elif type(typed[0]) is not float:
            raise InvalidInputError(f"{path}: tune.search.{key}: it takes no range. List choices.")
    space = SearchSpace(
        trials=spec.tune.trials,
        parallel=min(spec.tune.parallel, spec.tune.trials),
        metric=spec.gate.metric or task_spec(spec.task).info.metrics[0],
        dimensions=dimensions,
        integers=tuple(integers),
        variants=tuple(Variant(choices=c, model=v.model, train=v.train) for c, v in variants),
    )
    return Search(extremes[0], space, extremes)


def _ends(values: Range) -> tuple[float, float]:
    return values.low, values.high


def _combinations(samples: Mapping[str, Sequence[Any]]) -> list[dict[str, int]]:
    positions = {key: range(len(v)) for key, v in samples.items() if key in _VARIANT_KEYS}
    if (count := math.prod(map(len, positions.values()))) > _MAX_VARIANTS:
        raise InvalidInputError(
            f"tune.search: {', '.join(positions)} have {count:,} combinations, and the limit is "
            f"{_MAX_VARIANTS}. Remove some choices."
        )
    return [
        dict(zip(positions, row, strict=True)) for row in itertools.product(*positions.values())
    ]
