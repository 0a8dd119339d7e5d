"""The keys of a spec's `model` section that tasks share."""

import re
from typing import NamedTuple

from pydantic import field_validator

from tpuline.specs.architectures import BACKBONES, RESNETS, example_weights
from tpuline.specs.fields import LocalPath, Section

HUB_NAME = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[\w./-]+))?")
RESNET18_WEIGHTS = "hf://timm/resnet18.a1_in1k"
# As `model.weights` of a network of keras.applications: the weights that Keras downloads.
IMAGENET = "imagenet"


class BaseModelSpec(Section):
    """The keys of `model` that every task takes."""

    name: str = "resnet18"
    """Such as resnet50, ssd, transformer-base, gnmt or ncf. `tpuline models` lists them."""
    code: LocalPath | None = None
    """The folder that holds the function's module, unless it is installed. Unset: the spec's."""


class CustomModelSpec(BaseModelSpec):
    """For a task that can train a network from the user's own function."""

    function: str | None = None
    """Your own network, as module:function. It is called with the classes and the image size."""

    @field_validator("function")
    @classmethod
    def _import_path(cls, value: str | None) -> str | None:
        if value is None:
            return None
        module, _, name = value.rpartition(":" if ":" in value else ".")
        parts = [*re.split(r"[./]", module.removeprefix("./").removesuffix(".py")), name]
        if not all(part.isidentifier() for part in parts) or value.endswith(".py"):
            raise ValueError(
                f"'{value}' is not an import path. Write module:function, such as nets:build, and "
                "give the module's folder as model.code."
            )
        return f"{'.'.join(parts[:-1])}:{name}"


class WeightsRequest(NamedTuple):
    """Pretrained weights that a spec names, and the backbone that they must fit."""

    weights: str
    backbone: str
    key: str = "name"
    """The key of `model` that chooses the backbone."""
    stages: int = 4
    """How many of a ResNet's stages are used."""
    takes_tf1: bool = False
    """True if a TensorFlow 1 checkpoint will do too."""

    def advice(self, other: str) -> str:
        """What to do when the weights turn out to be for the network `other`."""
        known = other in (BACKBONES if self.key == "name" else RESNETS)
        rename = f"Set model.{self.key} to {other}, or use" if known else "Use"
        return f"{rename} weights such as {example_weights(self.backbone)}."
