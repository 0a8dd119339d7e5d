"""Exports the evaluated model, then loads the export again and checks its outputs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from kfp.dsl import Dataset, Input, Metrics, Model, Output

from tpuline.components.context import step_context
from tpuline.components.downloads import download_model, download_records
from tpuline.components.wrapping import component
from tpuline.records.tasks import task_data
from tpuline.specs.errors import TpulineError
from tpuline.specs.export import ExportSpec
from tpuline.specs.manifests import Evaluation, Export, Records, TrainedModel
from tpuline.specs.progress import Notify, Progress, logged, silent
from tpuline.specs.results import describe_format
from tpuline.storage.atomic import atomic_folder, write_text
from tpuline.storage.digests import digest_file
from tpuline.storage.links import link_or_copy
from tpuline.storage.manifests import read_manifest, write_manifest
from tpuline.storage.workspace import (
    EVALUATION_FILE,
    INDEX_FILE,
    KERAS_FILE,
    RESULTS_FILE,
    SAMPLE_FILE,
    SAVED_MODEL,
    SERVING_FILE,
    TRAINING_FILE,
)
from tpuline.trainers.tasks import ExportPredictor, FormatRequest, KerasPredictor, task_model


def export(
    model: Path,
    records: Path,
    evaluation: Path,
    destination: Path,
    progress: Progress = silent,
    *,
    formats: Sequence[str] = (),
    notify: Notify = logged,
) -> Export:
    """`evaluation` is the folder that `evaluate` wrote for this model and these records."""
    from tpuline.serving.runner import SavedModelRunner
    from tpuline.trainers.export.keras_file import load_keras_model

    trained = read_manifest(model, TrainedModel)
    data = read_manifest(records, Records)
    evaluated = read_manifest(evaluation, Evaluation)
    if (evaluated.model_digest, evaluated.records_key) != (trained.digest, data.key):
        raise TpulineError(
            f"{evaluation} is not the evaluation of {model} on {records}. Evaluate it first."
        )
    if any(destination.glob("*")) and not (destination / SAVED_MODEL / SERVING_FILE).exists():
        raise TpulineError(f"{destination} holds other files. Export into an empty folder.")
    task, network = task_model(data.task), load_keras_model(model, trained)
    expected = np.load(evaluation / SAMPLE_FILE)
    with atomic_folder(destination) as folder:
        source = KerasPredictor(network, trained, 1, model)
        task.export(source, records, data, folder / SAVED_MODEL)
        predictor = ExportPredictor(SavedModelRunner(folder / SAVED_MODEL), trained.classes)
        difference = task.check_export(predictor, expected, records, data, progress)
        request = FormatRequest(
            formats=formats,
            predictor=source,
            folder=records,
            records=data,
            calibration=_for_calibration(data),
            expected=expected,
            evaluated=evaluated.validation,
            progress=progress,
            notify=notify,
        )
        others = tuple(task.export_formats(request, folder)) if formats else ()
        # Inside one output, a file is stored once. A folder of the user's own gets copies.
        same_output = destination.resolve().is_relative_to(model.resolve().parents[1] / "runs")
        copy = link_or_copy if same_output else shutil.copyfile
        for name in (KERAS_FILE, *trained.extra_files):
            copy(model / name, folder / name)
        from_records = (records / n for n in (INDEX_FILE, *task_data(data.task).warm_start_assets))
        for path in filter(
            Path.exists, (*from_records, evaluation / RESULTS_FILE, evaluation / SAMPLE_FILE)
        ):
            copy(path, folder / path.name)
        network.save_weights(folder / "model.weights.h5")
        write_text(folder / "architecture.json", network.to_json())
        if trained.classes:
            write_text(folder / "labels.txt", "".join(f"{n}\n" for n in trained.classes))
        write_manifest(folder, trained, TRAINING_FILE)
        write_manifest(folder, evaluated, EVALUATION_FILE)
        manifest = Export(
            model_digest=trained.digest,
            classes=trained.classes,
            checked_examples=len(expected),
            max_difference=difference,
            formats=others,
            files={
                path.relative_to(folder).as_posix(): digest_file(path)
                for path in sorted(folder.rglob("*"))
                if path.is_file()
            },
        )
        write_manifest(folder, manifest)
    return manifest


def _for_calibration(records: Records) -> Records:
    """`records` with just a few training shards, from all through the split."""
    shards = [shard for shard in records.shards if shard.split == "train"]
    return records.model_copy(update={"shards": tuple(shards[:: len(shards) // 8 + 1])})


def run_task(
    output: str,
    run_id: str,
    trained: Model,
    records: Dataset,
    metrics: Metrics,
    exported: Model,
    settings: str = "",
) -> None:
    with step_context("export", output, run_id) as step:
        formats = ExportSpec.model_validate_json(settings or "{}").formats
        shards = download_records(step.store, step.folder(records), step.progress, "validation")
        if "litert" in formats:
            sample = _for_calibration(read_manifest(shards, Records)).shards
            step.store.download(shards, {shard.name for shard in sample}, step.progress)
        manifest = export(
            download_model(step, step.folder(trained)),
            shards,
            step.store.download(step.folder(metrics)),
            step.run.export,
            step.progress,
            formats=formats,
            notify=step.notify,
        )
        exported.uri = step.store.upload(step.run.export, step.progress)
        exported.framework = "tensorflow"
        count = manifest.checked_examples
        also = "".join(f"; {describe_format(file)}" for file in manifest.formats)
        step.record("done", f"the export matches the evaluated model on {count:,} examples{also}")


@component
def export_op(
    output: str,
    run_id: str,
    trained: Input[Model],
    records: Input[Dataset],
    metrics: Input[Metrics],
    exported: Output[Model],
    settings: str = "",
) -> None:
    """Write the SavedModel, and check it against the evaluated model."""
    from tpuline.components.export import run_task

    run_task(output, run_id, trained, records, metrics, exported, settings)
