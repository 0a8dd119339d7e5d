"""Loads a trained `model.keras`, after checking it against its manifest's digest."""

from pathlib import Path

import keras

from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import TrainedModel
from tpuline.storage.digests import first_damaged_file
from tpuline.storage.workspace import KERAS_FILE
from tpuline.trainers.tasks import task_model
from tpuline.trainers.weights.model_init import custom_model_of


def load_keras_model(folder: Path, trained: TrainedModel) -> keras.Model:
    if damaged := first_damaged_file(folder, {KERAS_FILE: trained.digest, **trained.extra_files}):
        raise TpulineError(
            f"{damaged} is missing or has changed since training. Run again to have it remade."
        )
    task = task_model(trained.recipe.task)  # Importing the task registers its Keras classes.
    custom = custom_model_of(trained.recipe, trained.code)
    if custom is None:
        return keras.saving.load_model(folder / KERAS_FILE, compile=False)
    # Keras may not be able to recreate custom layers, so call the user's function again.
    network = task.build(trained.recipe, len(trained.classes), custom)
    network.load_weights(folder / KERAS_FILE)
    return network
