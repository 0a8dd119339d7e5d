"""Finds a backbone's pretrained weights in any supported format, on disk or in a bucket."""

from pathlib import Path
from typing import Any

from tpuline.records.cache import scratch_folder
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.model import HUB_NAME, WeightsRequest
from tpuline.storage import gcs, transfers
from tpuline.storage.digests import key_of
from tpuline.storage.workspace import KERAS_FILE, SAVED_MODEL
from tpuline.trainers.weights import tf1_checkpoint, tpuline_export
from tpuline.trainers.weights.hub_config import CONFIG_FILE, PREPROCESSOR_FILE
from tpuline.trainers.weights.pretrained import WEIGHTS_FILE, Pretrained, find_pretrained


def find_weights(request: WeightsRequest) -> Pretrained[Any]:
    if HUB_NAME.fullmatch(request.weights):
        return find_pretrained(request)
    location = request.weights
    path = _download(location.rstrip("/")) if in_bucket(location) else Path(location)
    if folder := tpuline_export.export_at(path):
        return tpuline_export.find_exported(folder, request)
    if not request.takes_tf1:
        return find_pretrained(request, path)
    if prefix := tf1_checkpoint.checkpoint_at(path):
        return tf1_checkpoint.find_checkpoint(prefix, request)
    if path.is_file() or (path / WEIGHTS_FILE).is_file():
        return find_pretrained(request, path)
    problem = "holds no weights" if path.exists() else "does not exist"
    raise InvalidInputError(
        f"model.weights: {location} {problem}. Give a .safetensors file of timm's, a tpuline "
        "export, or a TensorFlow 1 checkpoint such as model.ckpt-28152."
    )


def _download(uri: str) -> Path:
    """Download only the files needed, since a model's folder may hold many checkpoints."""
    parent, _, name = uri.rpartition("/")
    if name in (SAVED_MODEL, KERAS_FILE):
        name = ""
    elif uri.count("/") == 2 or not (gcs.find(uri) or gcs.find(f"{uri}.index")):
        parent, name = uri, ""
    files = [entry.name for entry in gcs.list_folder(parent)[1]]
    prefixes = sorted(file.removesuffix(".index") for file in files if file.endswith(".index"))
    latest = max(prefixes, key=tf1_checkpoint.step_of, default="")
    prefix = tf1_checkpoint.prefix_of(name) or latest
    wanted = {
        CONFIG_FILE,
        PREPROCESSOR_FILE,
        *(f for f in files if tf1_checkpoint.prefix_of(f) == prefix),
    }
    if not name:
        wanted |= {WEIGHTS_FILE, *tpuline_export.FILES}
    transfers.download_files(parent, folder := scratch_folder() / key_of(uri), wanted)
    return folder / name
