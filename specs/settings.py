"""Finds the settings in which two runs differ."""

from collections.abc import Mapping
from typing import Any

from tpuline.specs.trials import format_value

# By dotted key: the value in the first run, and that in the second.
SettingChanges = dict[str, tuple[Any, Any]]
# The parts of a spec that bear on the model, or on whether it ships.
_SECTIONS = ("task", "preset", "data", "model", "train", "gate", "export")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_section = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def spec_changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> SettingChanges:
    """Compare two stored specs, which different releases may have written."""
    shared = [key for key in _SECTIONS if key in first and key in second]
    return value_changes(*({key: spec[key] for key in shared} for spec in (first, second)))


def value_changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> SettingChanges:
    old, new = flatten(first), flatten(second)

    def differs(key: str) -> bool:
        if key in old and key in new:
            return bool(old[key] != new[key])
        # A key that only one has was added by a release, unless its whole section is unset.
        section = key.rpartition(".")[0]
        return (section in old or section in new) and old.get(key) != new.get(key)

    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if differs(key)}


def format_change(key: str, values: tuple[Any, Any]) -> str:
    before, after = ("unset" if value is None else format_value(value) for value in values)
    return f"{key} {before} -> {after}"
