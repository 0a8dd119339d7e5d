"""Loads a spec: merges its preset, its file and `key=value` overrides, and validates it once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tpuline.specs import yaml_text
from tpuline.specs.error_messages import describe
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.limits import SPEC_BYTES
from tpuline.specs.presets import merge
from tpuline.specs.run import RunSpec, anchor_paths
from tpuline.specs.text import decode
from tpuline.specs.yaml_text import KeyPath, YamlError


def load_spec(
    path: str | Path,
    overrides: Sequence[str] = (),
    *,
    anchor: bool = True,
    choices: Mapping[str, Any] | None = None,
) -> RunSpec:
    """Read the spec file at `path` and apply `key.path=value` overrides.

    A relative path starts at the spec's folder when it is in the file, and at the working folder
    when it is in an override. With `anchor=False`, paths stay as written. `choices` are values
    from `tune.search` by their dotted keys, and are applied last.
    """
    path = Path(path)
    document = _read(path)
    places = {key: f"{path}:{line}" for key, line in document.lines.items()}
    return build_spec(
        document.value, {**places, (): str(path)}, overrides, path.parent, anchor, choices
    )


def build_spec(
    values: dict[str, Any],
    places: dict[KeyPath, str],
    overrides: Sequence[str],
    base: Path,
    anchor: bool = True,
    choices: Mapping[str, Any] | None = None,
) -> RunSpec:
    """`places` says where each key was written, for errors. Relative paths start at `base`."""
    for override in overrides:
        key, layer = parse_override(override)
        values = merge(values, anchor_paths(layer, Path.cwd()) if anchor else layer)
        places = {path: place for path, place in places.items() if path[: len(key)] != key}
        for depth in range(1, len(key) + 1):
            places.setdefault(key[:depth], _quoted(override))
    for dotted, value in (choices or {}).items():
        values, key = merge(values, nested(dotted, value)), tuple(dotted.split("."))
        written = (places.get(("tune", "search", dotted)[:n]) for n in (3, 2, 1, 0))
        places = {**places, key: f"{next(filter(None, written))}: tune.search"}
    try:
        spec = RunSpec.model_validate(values)
        absolute = anchored(spec, base)  # Some mistakes show only once paths are absolute.
        return absolute if anchor else spec
    except ValidationError as error:
        raise InvalidInputError(describe(error, places)) from None


def anchored(spec: RunSpec, base: Path) -> RunSpec:
    """`spec` with every relative path starting at `base`."""
    return RunSpec.model_validate(anchor_paths(spec.model_dump(), base))


def _read(path: Path) -> yaml_text.Document:
    try:
        with path.open("rb") as file:
            content = file.read(SPEC_BYTES + 1)
        if len(content) > SPEC_BYTES:
            raise InvalidInputError(
                f"{path}: this file is over the limit of {SPEC_BYTES >> 20} MiB for a spec. "
                "If it holds data, `tpuline init` writes a spec for it."
            )
        document = yaml_text.parse(decode(content, str(path)))
    except IsADirectoryError:
        raise InvalidInputError(
            f"{path}: this is a folder, not a spec. `tpuline init` writes a spec for a data folder."
        ) from None
    except OSError as error:
        raise InvalidInputError(
            f"{path}: cannot read the spec ({error.strerror}). "
            "Check the path, or write a spec with `tpuline init`."
        ) from None
    except YamlError as error:
        raise InvalidInputError(f"{path}:{error.line}: {error}") from None
    if not isinstance(document.value, dict):
        raise InvalidInputError(
            f"{path}:1: a spec is a set of `key: value` lines, with at least name, task and "
            "data.source. `tpuline init` writes one."
        )
    return document


def _quoted(override: str) -> str:
    """An override as errors quote it. A value under `notify` is hidden, as it may be a secret."""
    key = override.partition("=")[0].strip()
    secret = key.startswith("notify") and (key != "notify.email" or "://" in override)
    return f"argument '{f'{key}=...' if secret else override}'"


def parse_override(override: str) -> tuple[KeyPath, dict[str, Any]]:
    dotted, equals, text = override.partition("=")
    key = tuple(dotted.strip().split("."))
    if not equals or not all(key):
        raise InvalidInputError(
            f"argument '{override}': an override is written key=value, such as train.epochs=10."
        )
    # The shell has quoted the value already, so `#`, `:` and `*` are plain text. Only a list,
    # a section, a quoted text or null is read as YAML.
    value: Any = text.strip()
    if value.startswith(("[", "{", '"', "'")) or value in ("", "~", "null", "Null", "NULL"):
        try:
            value = yaml_text.parse(value).value
        except YamlError as error:
            # The shell splits `key=[a, b]` at the space.
            is_cut = value.endswith((",", ":")) and value.startswith(("[", "{"))
            cause = "it ends early. Put the whole argument in quotes." if is_cut else error
            raise InvalidInputError(f"{_quoted(override)}: {cause}") from None
    return key, nested(".".join(key), value)


def nested(dotted: str, value: Any) -> dict[str, Any]:
    """Such as `{"train": {"seed": 1}}` for `train.seed`."""
    section, dot, rest = dotted.partition(".")
    return {section: nested(rest, value) if dot else value}
