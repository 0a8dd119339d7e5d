"""Writes a first spec: for a user's data, or for the demo's."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from tpuline.records.cache import Cache
from tpuline.records.demo_digits import write_digits
from tpuline.records.scan import ScanResult
from tpuline.records.sources.listing import OtherTaskError
from tpuline.records.tasks import ScanContext, Starter, task_data, yaml_scalar
from tpuline.specs.addresses import source_location
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import slug, suggest
from tpuline.specs.loader import parse_override
from tpuline.specs.presets import merge
from tpuline.specs.progress import Progress, silent
from tpuline.specs.run import anchor_paths, is_inside
from tpuline.specs.sections import DataSpec, foreign_keys
from tpuline.specs.tasks import task_names, task_spec
from tpuline.storage.atomic import write_text

_KEY_ADVICE = "To set a key of `data`, add KEY=VALUE to the command."
_DEMO_SPEC = """\
# Handwritten digits, 8x8 pixels each, learnt from scratch.
name: digits
task: classification
preset: small-images
data:
  source: digits
train:
  epochs: 4
  batch_size: 64
gate:
  min: 0.9
output: output
"""


def prepare_demo(folder: Path) -> Path:
    """Write the digits and their spec, unless they are there already. Returns the spec's path."""
    if not (folder / "digits").exists():
        write_digits(folder / "digits")
    spec = folder / "digits.yaml"
    if not spec.exists():
        write_text(spec, _DEMO_SPEC)
    return spec


def write_starter(
    data: str,
    path: Path | None = None,
    force: bool = False,
    progress: Progress = silent,
    task: str | None = None,
    overrides: Sequence[str] = (),
) -> tuple[Path, ScanResult]:
    """Scan the source `data`, and write a commented spec for it.

    `overrides` set keys of `data` that the scan needs, such as `data.encoding=cp1252`.
    """
    try:
        source = source_location(data)
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    if "://" not in source:
        source = os.path.abspath(source)  # Links are not resolved: their target may change.
    base_name = source.partition("?")[0].rstrip("/").rpartition("/")[2]
    name = slug(base_name if os.path.isdir(source) else base_name.partition(".")[0])
    path = path or Path(f"{name}.yaml")
    if path.exists() and not force:
        raise InvalidInputError(f"{path} exists. Name another file with -o, or pass --force.")
    given = _data_keys(overrides)
    starter = _recognise(source, given, task, progress)
    text = _spec_text(name, source, path.absolute().parent.resolve(), starter)
    columns = {key: column for key, column in starter.scan.columns.items() if column}
    chosen = {**starter.scan.settings, **({"columns": columns} if columns else {})}
    write_text(path, _with_data_keys(text, merge(chosen, given)))
    return path, starter.scan


def _data_keys(overrides: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in overrides:
        key, layer = parse_override(override)
        if key[0] != "data" or key[1:2] in ((), ("source",)):
            raise InvalidInputError(
                f"argument '{override}': init takes only keys that say how to read the data, such "
                "as data.encoding=cp1252. Set others in the spec that it writes."
            )
        values = merge(values, anchor_paths(layer, Path.cwd())["data"])
    return values


def _recognise(source: str, given: dict[str, Any], task: str | None, progress: Progress) -> Starter:
    """The starter of `task`, or else of the first task whose kind of data `source` is.

    If that task refuses the data, no later one is tried. It might accept it wrongly, as when the
    folders of a broken detection dataset pass for classes.
    """
    if task and task not in task_names():
        raise InvalidInputError(f"--task: '{task}' is not available. {suggest(task, task_names())}")
    with Cache() as cache:

        def arguments(name: str) -> tuple[DataSpec, ScanContext]:
            return _default_data(source, given, name), ScanContext(name, cache, progress)

        if task:
            return task_data(task).recognise(*arguments(task))
        orders = {name: task_data(name).init_order for name in task_names()}
        errors: dict[str, InvalidInputError] = {}
        for _, name in sorted((order, name) for name, order in orders.items() if order is not None):
            try:
                data, context = arguments(name)
                if task_data(name).is_likely(data, context):
                    return task_data(name).recognise(data, context)
            except InvalidInputError as error:
                errors[name] = error
                if not isinstance(error, OtherTaskError) and not task_data(name).init_fallback:
                    break
    raise _most_telling(source, errors)


def _most_telling(source: str, errors: dict[str, InvalidInputError]) -> InvalidInputError:
    """The refusal of the likeliest task. If none is likely, that of each task."""
    likely = [name for name, error in errors.items() if not isinstance(error, OtherTaskError)]
    if not likely:
        reasons = "".join(f"  {name}: {error}\n" for name, error in errors.items())
        return InvalidInputError(f"{source} does not fit any task:\n{reasons}{_KEY_ADVICE}")
    error = errors[likely[-1]]
    is_general = [str(other) for other in errors.values()].count(str(error)) > 1
    guess = "" if is_general else f"init read it as {likely[-1]} data; if not, add --task NAME. "
    return InvalidInputError(f"{error}\n{guess}{_KEY_ADVICE}", error.findings)


def _default_data(source: str, given: dict[str, Any], task: str) -> DataSpec:
    """The `data` that a run of the starter will have, but with any share of bad examples."""
    room = task_spec(task)
    preset = room.presets.get(room.model_presets.get(room.info.default_model, ""), {})
    try:
        data = DataSpec(**{"source": source, "max_bad": 1, **preset.get("data", {}), **given})
    except ValidationError as error:
        [first, *_] = error.errors()
        key, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise InvalidInputError(f"data.{key}: {cause}") from None
    if given and (foreign := foreign_keys(task, {"data": data})):
        raise OtherTaskError(f"{foreign[0]}: it is not a key for {task}. Remove it.")
    return data


def _with_data_keys(text: str, keys: dict[str, Any]) -> str:
    """The spec `text` with more keys in its `data` section. Its comments are kept."""
    if not keys:
        return text
    yaml, written = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 10_000
    document = yaml.load(text)
    for key, value in keys.items():
        if key in document["data"]:
            document["data"][key] = value
        else:
            document["data"].insert(1, key, value)
    yaml.dump(document, written)
    return written.getvalue()


def _spec_text(name: str, source: str, home: Path, starter: Starter) -> str:
    """`home` is the folder that the spec is written to."""
    output = (Path(source).parent if is_inside(home, source) else home) / "runs" / name
    if is_inside(output, source):  # The data folder is itself called `runs`.
        output = Path(source).parent / f"{name}-output"
    location = yaml_scalar(source) if "://" in source else _yaml_path(Path(source), home)
    return (
        f"# {starter.description}.\n"
        "# Paths start at this file's folder. `tpuline schema` describes every key.\n"
        f"name: {yaml_scalar(name)}\n"
        f"task: {starter.scan.inventory.task}\n"
        "data:\n"
        f"  source: {location}\n"
        f"{starter.settings}"
        f"gate:\n{starter.gate}"
        f"  # min: {starter.gate_min} that may ship\n"
        "  data_changes: block  # stop if a class is lost, or much is gone or relabelled\n"
        f"output: {_yaml_path(output, home)}  # records, checkpoints, runs and the registry\n"
    )


def _yaml_path(path: Path, home: Path) -> str:
    relative = os.path.relpath(path, home)
    if relative.startswith("../../"):
        return yaml_scalar(str(path))
    return yaml_scalar(f"./{relative}" if relative.startswith("~") else relative)
