"""Turns pydantic's errors into lines that give the place, the key, the cause and a fix."""

import difflib
import re
import typing
from collections.abc import Iterator, Mapping

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from tpuline.specs.fields import suggest
from tpuline.specs.run import RunSpec
from tpuline.specs.yaml_text import KeyPath

# How alike a key must be to be suggested, by difflib's ratio, in its own section and in another.
# At difflib's default of 0.6, `export` is taken for `spot`. A swap among four letters gives 0.75.
_SIMILAR, _SIMILAR_ELSEWHERE = 0.75, 0.9
# Names from other tools that spelling alone would not lead to ours.
_SYNONYMS = {
    "annotations": "data.source",
    "early_stopping": "train.patience",
    "lr": "train.learning_rate",
    "path": "data.source",
    "pretrained": "model.weights",
    "threshold": "gate.min",
    "units": "model.head.dense",
    "val": "data.validation",
    "val_images": "data.validation_images",
}


def _fields(section: type[BaseModel], at: KeyPath = ()) -> Iterator[tuple[KeyPath, FieldInfo]]:
    for name, field in section.model_fields.items():
        yield (*at, name), field
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _fields(kind, (*at, name))


FIELDS = dict(_fields(RunSpec))


def describe(error: ValidationError, places: Mapping[KeyPath, str]) -> str:
    """One line for each error. `places` says where each key was written."""
    errors = [(_key(details), details) for details in error.errors()]
    intended = {
        _intended_key(_field_of(key))
        for key, details in errors
        if details["type"] == "extra_forbidden"
    }
    lines = []
    for key, details in errors:
        if details["type"] == "missing" and ".".join(key) in intended:
            continue  # The misspelt key has its own line.
        # A key of `tune.search` has a dot in it.
        paths = (*key[:2], ".".join(key[2:])), *(key[:n] for n in range(len(key), -1, -1))
        place = next(places[path] for path in paths if path in places)
        lines.append(f"{place}: {'.'.join(key)}: {_cause(_field_of(key), details)}")
    return "\n".join(lines)


def _key(details: ErrorDetails) -> KeyPath:
    key = tuple(str(part) for part in details["loc"])
    return (*key, *details["ctx"]["key"].split(".")) if details["type"] == "conflict" else key


def _field_of(key: KeyPath) -> KeyPath:
    """A key's path without its list indices."""
    return (*(part for part in key[:-1] if not part.isdecimal()), key[-1])


def _keys_in(section: KeyPath) -> list[str]:
    return [key[-1] for key in FIELDS if key[:-1] == section]


def _intended_key(key: KeyPath) -> str | None:
    """The valid key that an unknown one probably stands for."""
    section, word = key[:-1], key[-1]
    anywhere = {path[-1]: ".".join(path) for path in reversed(FIELDS)}
    if exact := _SYNONYMS.get(word) or anywhere.get(word):
        return exact
    if close := difflib.get_close_matches(word.casefold(), _keys_in(section), 1, _SIMILAR):
        return ".".join((*section, close[0]))
    if close := difflib.get_close_matches(word.casefold(), anywhere, 1, _SIMILAR_ELSEWHERE):
        return anywhere[close[0]]
    # A shortened or a lengthened name, such as `batch` or `num_epochs`.
    words = set(word.casefold().split("_"))
    for name in _keys_in(section):
        if words <= set(name.split("_")) or words >= set(name.split("_")):
            return ".".join((*section, name))
    return None


def _cause(key: KeyPath, details: ErrorDetails) -> str:
    kind, value = details["type"], details["input"]
    field = FIELDS.get(key)
    meaning = f" {field.description}" if field and field.description else ""
    if kind == "extra_forbidden":
        if tuple(key[-1].split(".")) in FIELDS and "." in key[-1]:
            section, _, name = key[-1].partition(".")
            return f"in a file, write `{name}:` on its own line, indented under `{section}:`."
        if intended := _intended_key(key):
            return f"unknown key. Did you mean '{intended}'?"
        return f"unknown key. Choose from: {', '.join(_keys_in(key[:-1]))}."
    if kind == "missing":
        inner = [name for name in _keys_in(key) if FIELDS[(*key, name)].is_required()]
        return f"this is required. Add {'.'.join((*key, *inner[:1]))}.{meaning}"
    if kind == "conflict":
        return details["msg"]
    if kind == "value_error":
        return str(details["ctx"]["error"])
    if value is None:
        return f"no value is given. Give one, or remove the key.{meaning}"
    if kind == "model_type":
        inner = _keys_in(key) or _keys_in(key[:-1])
        return f"this is a section, not a value. Give keys under it: {', '.join(inner)}."
    if kind == "tuple_type":
        return f"this is a list. Put it in [square brackets].{meaning}"
    if kind == "literal_error":
        choices = re.findall(r"'(.*?)'", details["ctx"]["expected"])
        return f"'{value}' is not available. {suggest(str(value), choices)}"
    expected = details["msg"].removeprefix("Input ").split(", unable")[0]
    return f"{value!r} {expected}.{meaning}"
