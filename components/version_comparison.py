"""Compares a registered version with today's data: what changed, and how its model does now."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from tpuline.cloud.vertex.registry import open_registry
from tpuline.records.index.ancestors import seen_by_ancestors
from tpuline.records.index.builder import index_records
from tpuline.records.index.diff import IndexDiff, diff_class_counts, diff_indexes
from tpuline.records.index.table import ExampleIndex
from tpuline.specs.changes import DataChanges
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Records, ServingInfo, TrainedModel
from tpuline.specs.progress import Progress
from tpuline.storage.manifests import read_manifest
from tpuline.storage.registry import damaged_file
from tpuline.storage.workspace import (
    ANCESTORS_FILE,
    INDEX_FILE,
    SAVED_MODEL,
    SERVING_FILE,
    TRAINING_FILE,
    Workspace,
)
from tpuline.trainers.tasks import (
    EvalOutput,
    ExportPredictor,
    KerasPredictor,
    Predictor,
    task_model,
)

# What `diff_with_export` reads of an export.
DIFF_FILES = (TRAINING_FILE, INDEX_FILE, ANCESTORS_FILE)


def changes_since_champion(
    workspace: Workspace, records: Records, get_index: Callable[[], ExampleIndex], *, remember: bool
) -> DataChanges | None:
    """How the data differs from the champion's. None if there is no champion, or no telling."""
    registry = open_registry(workspace)
    if (champion := registry.champion()) is None:
        return None
    index = get_index()
    with suppress(TpulineError):  # Damage to the champion is the gate's to report.
        export = registry.download(champion.number, DIFF_FILES)
        diff = diff_with_export(
            export, champion.number, workspace, records, index, remember=remember
        )
        return diff.changes if diff else None
    return None


def diff_with_export(
    export: Path,
    number: int,
    workspace: Workspace,
    records: Records,
    index: ExampleIndex,
    *,
    remember: bool,
) -> IndexDiff | None:
    """How `records` and `index` differ from the data of `export`. None if that is unknown.

    `number` is the export's version. One without an index gets one from its records. With
    `remember` that is stored beside them, since building it reads every example.
    """
    trained = read_manifest(export, TrainedModel, TRAINING_FILE)
    if trained.recipe.task != records.task:
        return None
    same_data = trained.records_key == records.key
    old_index = index if same_data else ExampleIndex.read(export / INDEX_FILE)
    if old_index is None:
        path = workspace.records(trained.records_key) / INDEX_FILE
        old_index = index_records(path.parent, workspace.store)
        if old_index and remember and not path.exists():
            old_index.write(path)
            workspace.store.upload(path)
    if old_index:
        diff = diff_indexes(old_index, index, number)
        return diff._replace(trained_on=diff.trained_on | seen_by_ancestors(export, index))
    if not trained.train_counts:
        return None
    before = dict(zip(trained.classes, trained.train_counts, strict=True))
    after = dict(zip(records.classes, records.train_counts, strict=True))
    changes = diff_class_counts(records.task, before, after, number)
    return IndexDiff(changes, *np.zeros((2, records.examples["validation"]), bool))


def evaluate_export(
    export: Path,
    folder: Path,
    records: Records,
    renamed: Mapping[str, str],
    progress: Progress,
    feature_cache: str | None = None,
) -> EvalOutput:
    """Run an export on the validation records in `folder`. `renamed` is as in `DataChanges`.

    With a `feature_cache`, a model that was trained on features runs only its head on them.
    """
    if damaged := damaged_file(export):
        raise TpulineError(f"{damaged} is missing or has changed. Restore it.")
    info = read_manifest(export / SAVED_MODEL, ServingInfo, SERVING_FILE)
    if info.task != records.task:
        raise TpulineError(f"it is for {info.task}. Give this spec a name of its own.")
    from tpuline.serving.runner import SavedModelRunner
    from tpuline.trainers.export.keras_file import load_keras_model

    classes = tuple(renamed.get(name, name) for name in info.classes)
    trained = read_manifest(export, TrainedModel, TRAINING_FILE) if feature_cache else None
    predictor: Predictor
    if trained and trained.analysis:
        network = load_keras_model(export, trained)
        renamed_model = trained.model_copy(update={"classes": classes})
        predictor = KerasPredictor(network, renamed_model, 1, export, feature_cache)
    else:
        predictor = ExportPredictor(SavedModelRunner(export / SAVED_MODEL), classes)
    return task_model(records.task).evaluate(predictor, folder, records, "validation", progress)
