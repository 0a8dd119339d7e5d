"""Opens a trained model, and only the very file that its manifest describes."""

from pathlib import Path

import keras

from tpuline.cloud import storage
from tpuline.cloud.workspace import KERAS_FILE
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import TrainedModel


def load_network(folder: Path, trained: TrainedModel) -> keras.Model:
    if damaged := storage.first_damaged(folder, {KERAS_FILE: trained.digest}):
        raise TpulineError(
            f"{damaged} is missing or has changed since training. "
            "Run again to have it rebuilt from its checkpoint."
        )
    return keras.saving.load_model(folder / KERAS_FILE, compile=False)
