"""Starts a model from the champion's weights, and matches rows such as classes by their names."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from tpuline.records.tasks import task_data
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.storage import uris
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import ANCESTORS_FILE, INDEX_FILE, KERAS_FILE, TRAINING_FILE
from tpuline.trainers.export.keras_file import load_keras_model
from tpuline.trainers.job_spec import TrainJob
from tpuline.trainers.tasks import Champion, task_model


class Rows(NamedTuple):
    """A weight that has a row for each class, user or item."""

    weight: keras.Variable
    sources: np.ndarray
    """For each of its rows, the champion's row of the same name, or -1 if it is new."""
    axis: int = -1


def match_names(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """The position in `old` of each of `new`, or -1."""
    positions = {name: n for n, name in enumerate(old)}
    return np.array([positions.get(name, -1) for name in new], np.int64)


def copy_weights(champion: keras.Model, model: keras.Model, named: Iterable[Rows] = ()) -> None:
    """Copy every weight into `model`. New rows of the `named` weights keep their first values."""
    rows_of = {id(rows.weight): rows for rows in named}
    for old, weight in zip(champion.weights, model.weights, strict=True):
        values = np.asarray(old.numpy())
        if rows := rows_of.get(id(weight)):
            merged, known = np.array(weight.numpy()), rows.sources >= 0
            carried = np.moveaxis(values, rows.axis, 0)[rows.sources[known]]
            np.moveaxis(merged, rows.axis, 0)[known] = carried
            values = merged
        if values.shape != tuple(weight.shape):
            raise TpulineError(
                f"train.warm_start: the champion's {old.path} has the shape {values.shape}, and "
                f"the new model's has {tuple(weight.shape)}. Run once with train.warm_start=none."
            )
        weight.assign(values.astype(weight.dtype))


def load_champion(job: TrainJob, folder: Path) -> Champion:
    """Copy the files of the version that `job` starts from into `folder`, and load its model."""
    start = job.recipe.warm_start
    assert start
    assets = task_data(job.recipe.task).warm_start_assets
    for name in (KERAS_FILE, TRAINING_FILE, INDEX_FILE, ANCESTORS_FILE, *assets):
        if uri := uris.first_existing(job.champion_folders, name):
            uris.download(uri, folder / name)
    trained = read_manifest(folder, TrainedModel, TRAINING_FILE)
    # The code is the same as the champion's, but may have moved. Its analysis is not needed.
    changes = {"digest": start.digest, "code": job.model.code, "analysis": None}
    trained = trained.model_copy(update=changes)
    classes = [start.renamed.get(name, name) for name in trained.classes]
    return Champion(load_keras_model(folder, trained), trained, classes, folder)


def starting_from(
    champion: Champion, build: Callable[[], keras.Model], folder: Path, records: Records
) -> Callable[[], keras.Model]:
    """`build`, for a model that has the champion's weights. `folder` holds the `records`."""

    def build_warm() -> keras.Model:
        model = build()
        task_model(records.task).warm_start(model, champion, folder, records)
        return model

    return build_warm
