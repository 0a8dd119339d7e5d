"""The run spec: what to train on, what to train, and what is good enough to ship."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tpuline.specs.automation import KeepSpec, NotifySpec, ScheduleSpec
from tpuline.specs.changes import DataChanges
from tpuline.specs.cloud import CloudSpec
from tpuline.specs.data import NUMBER_LIKE
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.export import ExportSpec
from tpuline.specs.fields import LocalPath, Section, conflict, one_of, suggest
from tpuline.specs.model import IMAGENET
from tpuline.specs.presets import merge
from tpuline.specs.sections import PRESETS, DataSpec, ModelSpec, TrainSpec, check_task
from tpuline.specs.tasks import task_names, task_spec
from tpuline.specs.train import WARM_START_SHARE
from tpuline.specs.tune import TuneSpec

_PATH_KEYS = (
    ("output",),
    ("data", "source"),
    ("data", "validation"),
    ("data", "images"),
    ("data", "validation_images"),
    ("data", "beam", "staging"),
    ("model", "weights"),
    ("model", "code"),
    ("train", "checkpoints"),
)

Score = Annotated[float, Field(ge=0, le=100)]


class GateSpec(Section):
    """What a model has to do to become the champion."""

    metric: str | None = None
    """Any of the task's metrics, such as balanced_accuracy. Unset: the task's first."""
    min: Score | None = None
    """The lowest score that may ship. Unset: the model must beat the baseline and chance."""
    max_drop: Score | None = None
    """How far the score may fall below the champion's. Unset: a paired test decides."""
    data_changes: Literal["block", "allow"] = "block"
    """`allow` trains even though a class is lost, or much of the data is gone or relabelled."""

    def blocks(self, changes: DataChanges | None) -> str | None:
        """The reason why these changes to the data stop a run, or None if they do not."""
        if changes and changes.alarms and self.data_changes == "block":
            return changes.rejection()
        return None


class RunSpec(Section):
    """One tpuline pipeline."""

    name: str
    """Names the pipeline and the default output folder."""
    task: Annotated[str, one_of(task_names())] = Field(json_schema_extra={"enum": [*task_names()]})
    """What the model does."""
    preset: Annotated[str | None, one_of(PRESETS)] = Field(
        default=None, json_schema_extra={"enum": [*PRESETS, None]}
    )
    """A named starting point, which the rest of the spec overrides."""
    data: DataSpec
    model: ModelSpec = ModelSpec()
    train: TrainSpec = TrainSpec()
    gate: GateSpec = GateSpec()
    export: ExportSpec = ExportSpec()
    output: LocalPath = ""
    """The folder for records, checkpoints, runs and the registry. Unset: runs/<name>."""
    cloud: CloudSpec | None = None
    deploy: DeploySpec | None = None
    schedule: ScheduleSpec | None = None
    notify: NotifySpec | None = None
    keep: KeepSpec | None = None
    tune: TuneSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        written = {
            key: value
            for key, value in values.items()
            if value is not None or key not in cls.model_fields
        }
        written.setdefault("output", f"runs/{written.get('name')}")
        if written.get("task") not in task_names():
            return written
        task, model = task_spec(written["task"]), written.get("model")
        model_name = model.get("name") if isinstance(model, Mapping) else None
        implied = task.model_presets.get(str(model_name or task.info.default_model))
        preset = PRESETS.get(str(written.get("preset") or implied), {})
        train = written["train"] if isinstance(written.get("train"), Mapping) else {}
        if train.get("epochs"):
            preset = merge(preset, {"train": {"min_steps": None}})  # Train for just those epochs.
        elif train.get("warm_start") and not train.get("steps"):  # A preset's length is a default.
            preset = merge(preset, {"train": {"warm_start_share": WARM_START_SHARE}})
        return task.apply_preset(preset, written)

    @field_validator("name")
    @classmethod
    def _plain_name(cls, value: str) -> str:
        if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,62}", value):
            raise ValueError(
                f"{value!r} cannot name a folder. Use up to 63 characters on one line, with no "
                "slash and no dot in front."
            )
        return value

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        task, preset_model = task_spec(self.task), PRESETS.get(self.preset or "", {}).get("model")
        if self.model.name not in task.models and self.model.name == (preset_model or {}).get(
            "name"
        ):
            owner = next(name for name in task_names() if self.preset in task_spec(name).presets)
            raise conflict(
                "preset",
                f"{self.preset} is for {owner}, and the task is {self.task}. Change the task, or "
                "remove the preset.",
            )
        check_task(self.task, self.model, self.train, self.data)
        return self

    @model_validator(mode="after")
    def _formats_exist(self) -> Self:
        for name in set(self.export.formats) - set(task_spec(self.task).info.export_formats):
            raise conflict(
                "export.formats",
                f"a model for {self.task} cannot be written as {name}; only a classifier can. "
                "Remove it, and use the SavedModel.",
            )
        return self

    @model_validator(mode="after")
    def _metrics_exist(self) -> Self:
        task, targets = task_spec(self.task), self.train.target or {}
        info, metrics = task.info, task.metrics_of(self.model.name)
        for name in targets:
            if name not in metrics:
                advice = suggest(name, metrics)
                raise conflict("train.target", f"{self.model.name} has no '{name}'. {advice}")
        if self.gate.metric not in (None, *metrics, *info.evaluation_metrics):
            advice = f"Choose from: {', '.join([*metrics, *info.evaluation_metrics])}."
            raise conflict(
                "gate.metric", f"{self.model.name} has no '{self.gate.metric}'. {advice}"
            )
        limits = [("gate.min", self.gate.min or 0), ("gate.max_drop", self.gate.max_drop or 0)]
        for key, score in (*limits, *(("train.target", score) for score in targets.values())):
            if not 0 <= score <= info.best:
                raise conflict(
                    key,
                    f"the metrics of {self.task} go from 0 to {info.best:g}, and this is "
                    f"{score:g}. Write a value such as {0.3 * info.best:g}.",
                )
        return self

    @model_validator(mode="after")
    def _output_outside_data(self) -> Self:
        outputs = {"output": self.output, "train.checkpoints": self.train.checkpoints or ""}
        for folder in (self.data.source, self.data.validation):
            anchored = isinstance(folder, str) and os.path.isabs(folder)
            for key, path in outputs.items():
                if anchored and os.path.isabs(path) and is_inside(path, str(folder)):
                    raise conflict(
                        key,
                        f"{path} is inside the data folder {folder}, which is never written "
                        f"to. Set {key} to a folder outside it.",
                    )
        return self

    @property
    def assists(self) -> bool:
        """True if this spec is for a host other than the chief, which only helps to train."""
        return bool(self.train.cluster and self.train.cluster.host)

    @property
    def hosts(self) -> int:
        """How many machines will read the shards."""
        if self.train.cluster:
            return self.train.cluster.hosts
        return self.cloud.hosts if self.cloud else 1


def is_inside(path: str | Path, folder: str | Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def anchor_paths(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """A spec's raw `values`, with each relative path made to start at `base`."""
    anchored = dict(values)
    for keys in _PATH_KEYS:
        value: Any = anchored
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        if not isinstance(value, str) or not value.strip() or "://" in value or "\0" in value:
            continue
        if key == "validation" and NUMBER_LIKE.fullmatch(value):
            continue
        keras_weights = value == IMAGENET and not (base / value / "model.safetensors").exists()
        if key == "weights" and (value.casefold() == "none" or keras_weights):
            continue
        path = base / os.path.expanduser(value)
        # A link to a file keeps its own name and folder: its images or config.json lie beside it.
        keeps_link = key == "weights" or os.path.isfile(path)
        change: Any = os.path.abspath(path) if keeps_link else os.path.realpath(path)
        for key in reversed(keys):
            change = {key: change}
        anchored = merge(anchored, change)
    return anchored
