"""Finds and checks weights in safetensors files, as timm and transformers publish them.

It imports no TensorFlow, so validation can call it.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from safetensors import SafetensorError, safe_open

from tpuline.cloud import hub
from tpuline.specs.architectures import (
    ARCHITECTURES,
    Architecture,
    VisionTransformer,
    example_weights,
)
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.model import HUB_NAME, WeightsRequest
from tpuline.storage.digests import digest_file, key_of
from tpuline.trainers.weights.hub_config import (
    CONFIG_FILE,
    PREPROCESSOR_FILE,
    Normalisation,
    read_config,
    wrong_network_error,
)
from tpuline.trainers.weights.layouts import stored_layers, tensor_shapes

A = TypeVar("A", bound=Architecture)
WEIGHTS_FILE = "model.safetensors"
# That of PyTorch's batch norms.
EPSILON = 1e-5
# Classification heads, and what only pretraining needs.
_UNUSED = re.compile(r"(fc|head\.fc|classifier|pooler)\..*|.*(num_batches_tracked|mask_token)")
# transformers puts this before the backbone's names in a model that has a head.
_PREFIX = re.compile(r"^(vit|dinov2)\.")


@dataclass(frozen=True)
class Pretrained(Generic[A]):
    """A backbone's weights in a safetensors file. Subclasses read other formats."""

    path: Path
    architecture: A
    normalisation: Normalisation
    key: str
    """Changes with the file's content, and not with its path."""

    def files(self) -> dict[str, Path]:
        """The files to send to another machine, by name."""
        configs = (_file_beside(self.path, name) for name in (CONFIG_FILE, PREPROCESSOR_FILE))
        return {path.name: path for path in (self.path, *configs) if path}

    def layers(self, stages: int = 4) -> Iterator[tuple[str, list[Any]]]:
        """Each backbone layer's PyTorch name, with its arrays as Keras orders them."""
        with safe_open(self.path, framework="numpy") as file:
            names = _backbone_tensors(file)
            for layer in stored_layers(self.architecture, stages):
                yield layer.name, layer.for_keras([file.get_tensor(names[n]) for n in layer.shapes])


def find_pretrained(request: WeightsRequest, local_path: Path | None = None) -> Pretrained[Any]:
    """Download `model.weights` if need be, and check that they fit the model's backbone."""
    if name := HUB_NAME.fullmatch(request.weights):
        download = functools.partial(hub.download, name["repo"], revision=name["revision"])
        # The small files first, so that weights of another network are refused before they arrive.
        architecture, normalisation = read_config(request, download)
        path = download(WEIGHTS_FILE)
    else:
        path = local_path or Path(request.weights)
        path = path / WEIGHTS_FILE if path.is_dir() else path
        if not path.is_file():
            raise InvalidInputError(
                f"model.weights: {path} does not exist. Give the path of a .safetensors file or of "
                f"a tpuline export, or a hub name such as {example_weights(request.backbone)}."
            )
        architecture, normalisation = read_config(request, functools.partial(_file_beside, path))
    _check_tensors(path, request, architecture)
    variant = ["variant"] if architecture != ARCHITECTURES[request.backbone] else []
    key = key_of(digest_file(path), normalisation.mean, normalisation.std, *variant)
    return Pretrained(path, architecture, normalisation, key)


def _file_beside(weights: Path, name: str) -> Path | None:
    path = weights.with_name(name)
    return path if weights.name == WEIGHTS_FILE and path.is_file() else None


def _backbone_tensors(file: Any) -> dict[str, str]:
    """The file's name for each of the backbone's tensors, by its name in the layout."""
    names = {_PREFIX.sub("", name): name for name in file.keys()}  # noqa: SIM118 (not a dict)
    return {name: stored for name, stored in names.items() if not _UNUSED.fullmatch(name)}


def _check_tensors(path: Path, request: WeightsRequest, architecture: Architecture) -> None:
    try:
        with safe_open(path, framework="numpy") as file:
            tensors = {n: file.get_slice(stored) for n, stored in _backbone_tensors(file).items()}
            shapes = {name: tensor.get_shape() for name, tensor in tensors.items()}
            types = {tensor.get_dtype() for tensor in tensors.values()}
    except SafetensorError as error:
        raise _unreadable_error(path, request, error) from None
    expected = tensor_shapes(architecture)
    if shapes != expected:
        name = next(n for n in (*expected, *shapes) if shapes.get(n) != expected.get(n))
        match = [n for n, other in ARCHITECTURES.items() if tensor_shapes(other) == shapes]
        cause = (
            f"{name} is {shapes.get(name, 'absent')} in the file and "
            f"{expected.get(name, 'absent')} in the network"
        )
        raise wrong_network_error(request, cause, match[0] if match else "")
    if unsupported := types - {"F16", "F32", "F64"}:
        raise InvalidInputError(
            f"model.weights: {path} holds {min(unsupported)} numbers. Save it as float32."
        )


def _unreadable_error(path: Path, request: WeightsRequest, error: Exception) -> InvalidInputError:
    if path.suffix in (".pth", ".pt", ".bin"):
        problem = "a PyTorch checkpoint"
        advice = "Save its state_dict with safetensors.torch.save_file, and give that file."
    elif path.suffix in (".h5", ".keras"):
        problem = "a Keras weights file" if path.suffix == ".h5" else "a Keras model"
        advice = "If tpuline trained it, give the folder of its export instead."
        if request.key == "name":
            advice += (
                " For Keras's weights, give a .h5 file and a model.name such as keras.ResNet50."
            )
    else:
        problem = f"damaged or is not a safetensors file ({error})"
        advice = "If it is a copy of such a file, download or copy it again."
    others = ", a TensorFlow 1 checkpoint" * request.takes_tf1 + " or a tpuline export"
    is_transformer = isinstance(ARCHITECTURES[request.backbone], VisionTransformer)
    library = "transformers'" if is_transformer else "timm's"
    return InvalidInputError(
        f"model.weights: {request.weights} is {problem}. {request.backbone} takes {library} "
        f"weights (a .safetensors file, or {example_weights(request.backbone)}){others}. {advice}"
    )
