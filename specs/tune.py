"""The spec's `tune` section."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from tpuline.specs.fields import Section, conflict, nearest
from tpuline.specs.sections import ModelSpec, TrainSpec

# These say where and from what a model trains, which is the same for all trials.
_FIXED = ("backend", "checkpoints", "cluster", "tpu", "tpu_project", "tpu_zone", "warm_start")
_SEARCHABLE = (
    *("preset", "model", "train"),
    *(f"model.{key}" for key in ModelSpec.model_fields),
    *(f"train.{key}" for key in TrainSpec.model_fields if not key.startswith(_FIXED)),
)
_FORMS = "Give a list of choices, such as [16, 32], or a range, such as {low: 0.1, high: 0.5}."


class Range(Section):
    """The numbers from `low` to `high`. They are whole numbers if the key takes only those."""

    low: float
    """The lowest value."""
    high: float
    """The highest value."""
    log: bool = False
    """Try each order of magnitude equally often, as suits a learning rate."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, and they are {self.low:g} and {self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        return self


class TuneSpec(Section):
    """A search for better settings, which `tpuline tune` runs."""

    trials: int = Field(default=12, ge=1, le=500)
    """How many models to train."""
    parallel: int = Field(default=1, ge=1, le=32)
    """How many trials may run at once."""
    search: dict[str, Range | tuple[Any, ...]] = Field(min_length=1)
    """For each key, such as train.flip, a list of choices or a range: {low, high, log}."""

    @field_validator("search", mode="before")
    @classmethod
    def _keys_and_values(cls, search: object) -> object:
        if not isinstance(search, Mapping):
            raise ValueError("give each key on a line of its own, as in train.flip: [true, false].")
        return {key: _dimension(key, values) for key, values in _dotted(search)}


def _dotted(search: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keys may be written under their sections, as in the rest of a spec."""
    for key, values in search.items():
        if "." not in key and isinstance(values, Mapping) and not {"low", "high"} & values.keys():
            yield from ((f"{key}.{inner}", value) for inner, value in values.items())
        else:
            yield key, values


def _dimension(key: str, values: object) -> Range | tuple[Any, ...]:
    if key not in _SEARCHABLE:
        raise conflict(key, _why_not_searchable(key))
    if isinstance(values, list | tuple) and values:
        return tuple(values)
    if not isinstance(values, Mapping | Range):
        raise conflict(key, _FORMS)
    try:
        return Range.model_validate(values)
    except ValidationError as error:
        [first, *_] = error.errors()
        cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        if first["type"] == "missing":
            cause = f"it has no `{first['loc'][0]}`"
        raise conflict(key, f"this is not a range ({cause}). {_FORMS}") from None


def _why_not_searchable(key: str) -> str:
    section, _, name = key.partition(".")
    if section == "data":
        return (
            "a search converts the data once, and judges all trials on the same examples. Try this "
            "key with `tpuline run --no-promote` and `tpuline compare`."
        )
    if section == "train" and name in TrainSpec.model_fields:
        return "all trials share this key. Remove it from the search."
    by_last_word = {known.rpartition(".")[2]: known for known in _SEARCHABLE}
    close = by_last_word.get(key.rpartition(".")[2]) or nearest(key, _SEARCHABLE)
    advice = f"Did you mean '{close}'?" if close else "Name a key of model or train, or preset."
    return f"this is not a key that can be searched. {advice}"
