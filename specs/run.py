"""The run spec: what to train on, what to train, and what is good enough to ship."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tpuline.specs.architectures import ARCHITECTURES, ResNet
from tpuline.specs.data import NUMBER_LIKE, DataSpec
from tpuline.specs.fields import LocalPath, Section, Seed, Share, conflict, one_of
from tpuline.specs.operations import CloudSpec, NotifySpec, ScheduleSpec
from tpuline.specs.presets import DEFAULT_WEIGHTS, PRESETS, merge

HUB_NAME = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[\w./-]+))?")
_PATH_KEYS = (
    ("output",),
    ("data", "source"),
    ("data", "validation"),
    ("data", "images"),
    ("data", "beam", "staging"),
    ("model", "weights"),
)


class ModelSpec(Section):
    """The network. With neither `name` nor `weights`, it is a pretrained ResNet-18."""

    name: Annotated[str, one_of(ARCHITECTURES)] = Field(
        default="resnet18", json_schema_extra={"enum": list(ARCHITECTURES)}
    )
    """resnet18, 34, 50, 101, 152 or 200, or efficientnet-b0 to b7."""
    weights: str | None = None
    """timm ResNet weights: hf://owner/name[@revision], or a .safetensors file. Unset: random."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """The side of the square that the network sees. Unset: the size it was designed for."""
    centre_crop: float = Field(default=0.875, gt=0, le=1)
    """The share of an image's short side that is kept when scoring and serving."""
    freeze: Literal["none", "backbone"] = "none"
    """`backbone` trains the last layer alone."""

    @model_validator(mode="before")
    @classmethod
    def _pretrained_unless_chosen(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and not {"name", "weights"} & values.keys():
            return {**values, "weights": DEFAULT_WEIGHTS}
        return values

    @field_validator("weights")
    @classmethod
    def _hub_name_or_file(cls, value: str | None) -> str | None:
        if value is None or value.casefold() == "none":
            return None
        if "://" in value and not HUB_NAME.fullmatch(value):
            raise ValueError(
                f"'{value}' is neither a hub name nor a local file. Write it as {DEFAULT_WEIGHTS}, "
                "or give the path of a .safetensors file."
            )
        return value

    @model_validator(mode="after")
    def _weights_suit(self) -> Self:
        if self.weights and not isinstance(ARCHITECTURES[self.name], ResNet):
            raise conflict(
                "weights",
                f"pretrained weights load into ResNets only, not {self.name}. "
                "Choose a ResNet, or set model.weights to null.",
            )
        named = re.match(r"hf://timm/([^.@]+)", self.weights or "")
        if named and named[1] != self.name:
            rename = f"Set model.name to {named[1]}, or use" if named[1] in ARCHITECTURES else "Use"
            raise conflict(
                "weights",
                f"these weights are for {named[1]}, and the model is {self.name}. "
                f"{rename} weights such as hf://timm/{self.name}.a1_in1k.",
            )
        if self.freeze == "backbone" and not self.weights:
            raise conflict(
                "freeze",
                "a frozen backbone would stay random. "
                "Give model.weights, or set model.freeze to none.",
            )
        return self


class TrainSpec(Section):
    """How to train. What is left unset is derived from the model and the data."""

    epochs: float | None = Field(default=None, gt=0)
    """Passes over the training split. Give this or `steps`."""
    steps: int | None = Field(default=None, gt=0)
    """Batches to train on. Give this or `epochs`."""
    batch_size: int | None = Field(default=None, gt=0)
    """Examples in a step. Unset: 32, or the whole training split if that is smaller."""
    eval_batch_size: int | None = Field(default=None, gt=0)
    """Examples scored at once. It does not change the scores. Unset: as `batch_size`."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """`sgd` has Nesterov momentum 0.9."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The peak rate, reached after a tenth of the run; it then falls to 0 along a cosine."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """Each step shrinks the kernels by this share times the learning rate."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread over all classes."""
    min_crop_area: float = Field(default=0.5, gt=0, le=1)
    """The smallest share of an image that a random crop keeps. 1 turns random crops off."""
    flip: bool = False
    """Mirror half the training images. It suits most photos, but not digits, text or arrows."""
    seed: Seed = 0
    """Seeds the first weights, the order of examples and their augmentation."""
    checkpoint_every: int | None = Field(default=None, gt=0)
    """Steps between checkpoints. Unset: by the clock, from every 5 seconds to every 10 minutes."""
    backend: Literal["auto", "tensorflow"] = "auto"
    """The engine that runs the steps."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise conflict("steps", "train.epochs is given too. Keep one of the two.")
        return self


class GateSpec(Section):
    """What a model must score on the task's main metric to become the champion."""

    min: Share | None = None
    """The lowest score that may ship."""
    max_drop: Share = 0.0
    """How far the score may fall below the champion's on the same examples."""


class RunSpec(Section):
    """One tpuline pipeline."""

    name: str
    """Names the pipeline and the default output folder."""
    task: Literal["classification"]
    """What the model does."""
    preset: Annotated[str | None, one_of(PRESETS)] = Field(
        default=None, json_schema_extra={"enum": [*PRESETS, None]}
    )
    """A named starting point, which the rest of the spec overrides."""
    data: DataSpec
    model: ModelSpec = ModelSpec()
    train: TrainSpec = TrainSpec()
    gate: GateSpec = GateSpec()
    output: LocalPath = ""
    """The folder for records, checkpoints, runs and the registry. Unset: runs/<name>."""
    cloud: CloudSpec | None = None
    schedule: ScheduleSpec | None = None
    notify: NotifySpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        given = {
            key: value
            for key, value in values.items()
            if value is not None or key not in cls.model_fields
        }
        preset = PRESETS.get(str(given.get("preset")), {})
        return merge({**preset, "output": f"runs/{given.get('name')}"}, given)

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
    def _output_outside_data(self) -> Self:
        for folder in (self.data.source, self.data.validation):
            anchored = isinstance(folder, str) and os.path.isabs(folder)
            if anchored and os.path.isabs(self.output) and is_inside(self.output, str(folder)):
                raise conflict(
                    "output",
                    f"{self.output} is inside the data folder {folder}, which is never written "
                    "to. Set output to a folder outside it.",
                )
        return self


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
        if key == "weights" and value.casefold() == "none":
            continue
        path = base / os.path.expanduser(value)
        # A link to a file keeps its own name and folder: its images or config.json lie beside it.
        keeps_link = key == "weights" or os.path.isfile(path)
        change: Any = os.path.abspath(path) if keeps_link else os.path.realpath(path)
        for key in reversed(keys):
            change = {key: change}
        anchored = merge(anchored, change)
    return anchored
