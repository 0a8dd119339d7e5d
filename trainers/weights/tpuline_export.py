"""Reads the backbone of a tpuline export, for use as another model's pretrained weights."""

import dataclasses
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpuline.specs.architectures import ARCHITECTURES, Architecture, EfficientNet, ResNet
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.image_task import ImageRecipe
from tpuline.specs.manifests import TrainedModel
from tpuline.specs.model import WeightsRequest
from tpuline.storage.digests import first_damaged_file
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import (
    ANCESTORS_FILE,
    INDEX_FILE,
    KERAS_FILE,
    SAVED_MODEL,
    TRAINING_FILE,
)
from tpuline.trainers.tasks import task_model
from tpuline.trainers.weights.hub_config import Normalisation, wrong_network_error
from tpuline.trainers.weights.layouts import POSITIONS, stored_layers
from tpuline.trainers.weights.pretrained import EPSILON, Pretrained

FILES = KERAS_FILE, TRAINING_FILE, INDEX_FILE, ANCESTORS_FILE


@dataclass(frozen=True)
class Exported(Pretrained[Any]):
    task: str

    def files(self) -> dict[str, Path]:
        return {path.name: path for path in map(self.path.with_name, FILES) if path.exists()}

    def layers(self, stages: int = 4) -> Iterator[tuple[str, list[Any]]]:
        import keras

        from tpuline.trainers.backbones import layer_name

        task_model(self.task)  # Importing the task registers its Keras classes.
        model = keras.saving.load_model(self.path, compile=False)
        network = getattr(model, "body", model)
        # An EfficientNet's layers are in the stored order, but do not have the stored names.
        chain = (layer for layer in network.layers if layer.weights)
        by_order = isinstance(self.architecture, EfficientNet)
        for name, *_ in stored_layers(self.architecture, stages):
            layer = next(chain) if by_order else network.get_layer(layer_name(name))
            arrays = layer.get_weights()
            if name == POSITIONS:
                arrays = [arrays[0].reshape(1, -1, self.architecture.width)]
            elif isinstance(self.architecture, ResNet) and hasattr(layer, "moving_variance"):
                arrays[-1] = arrays[-1] + (layer.epsilon - EPSILON)
            yield name, arrays


def export_at(path: Path) -> Path | None:
    """The export's folder, if `path` is an export, its SavedModel or its Keras file."""
    folder = path.parent if path.name in (SAVED_MODEL, KERAS_FILE) else path
    return folder if (folder / TRAINING_FILE).is_file() else None


def find_exported(folder: Path, request: WeightsRequest) -> Exported:
    trained = read_manifest(folder, TrainedModel, TRAINING_FILE)
    recipe = trained.recipe
    network, stages = recipe.backbone() if isinstance(recipe, ImageRecipe) else (recipe.task, 0)
    if network != request.backbone:
        raise wrong_network_error(request, f"it is an export of {network}", network)
    if stages < request.stages:
        cause = f"it has only the first {stages} of the backbone's stages"
        raise wrong_network_error(request, cause, "")
    if damaged := first_damaged_file(folder, {KERAS_FILE: trained.digest}):
        raise InvalidInputError(f"model.weights: {damaged} is missing or has changed. Restore it.")
    with zipfile.ZipFile(folder / KERAS_FILE) as archive:
        config = json.loads(archive.read("config.json"))["config"]
    architecture, normalisation = _variant(ARCHITECTURES[network], config)
    return Exported(folder / KERAS_FILE, architecture, normalisation, trained.digest, recipe.task)


def _variant(architecture: Any, config: dict[str, Any]) -> tuple[Architecture, Normalisation]:
    """How the network in a Keras `config` pads, pools and scales its input."""
    if "layers" not in config:  # A model with a class of its own states them.
        stated = {key: config[key] for key in ("first_projection", "same_pooling")}
        statistics = (tuple(config["normalisation"][key]) for key in ("mean", "std"))
        return dataclasses.replace(architecture, **stated), Normalisation(*statistics)
    layers = config["layers"]
    if isinstance(architecture, EfficientNet):
        padded = any(layer["class_name"] == "ZeroPadding2D" for layer in layers)
        architecture = dataclasses.replace(architecture, from_pytorch=padded)
    [rescaling] = [layer["config"] for layer in layers if layer["name"] == "normalise"]
    std = tuple(1 / (255 * scale) for scale in rescaling["scale"])
    mean = tuple(-offset * s for offset, s in zip(rescaling["offset"], std, strict=True))
    return architecture, Normalisation(mean, std)
