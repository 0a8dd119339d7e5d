"""Evaluates a trained model on every validation example, exactly once."""

from pathlib import Path

import numpy as np
from kfp.dsl import ClassificationMetrics, Dataset, Input, Metrics, Model, Output

from tpuline.components.context import step_context
from tpuline.components.downloads import download_model, download_records
from tpuline.components.trials import discard_weights, is_failed_trial
from tpuline.components.wrapping import component, decode_output
from tpuline.records.integrity import require_task, require_training_records
from tpuline.specs.manifests import EvalMetrics, Evaluation, Records, TrainedModel
from tpuline.specs.progress import Progress, silent
from tpuline.specs.results import format_evaluation, format_score
from tpuline.specs.sections import TrainSpec
from tpuline.specs.tasks import task_spec
from tpuline.storage.atomic import atomic_write
from tpuline.storage.manifests import read_manifest, write_manifest
from tpuline.storage.workspace import RESULTS_FILE, SAMPLE_FILE
from tpuline.trainers.error_analysis import write_error_analysis
from tpuline.trainers.example_results import write_results
from tpuline.trainers.tasks import KerasPredictor, task_model

# Vertex caps a task's outputs at 128 KiB. The manifest always has the whole matrix.
_MAX_CLASSES_IN_METADATA = 50
# A TPU pod's batch would not fit on the one machine that evaluates.
_MAX_BATCH_SIZE = 128


def evaluate(
    model: Path,
    records: Path,
    destination: Path,
    batch_size: int | None = None,
    progress: Progress = silent,
    *,
    feature_cache: str | None = None,
) -> Evaluation:
    """`model` is the folder that `train` wrote. A test split is evaluated but never gated on."""
    from tpuline.trainers.export.keras_file import load_keras_model

    trained = read_manifest(model, TrainedModel)
    data = read_manifest(records, Records)
    require_task(trained.recipe.task, data, records)
    require_training_records(trained, data, records)
    task, network = task_model(data.task), load_keras_model(model, trained)
    size = batch_size or min(trained.recipe.batch_size, _MAX_BATCH_SIZE)
    predictor = KerasPredictor(network, trained, size, model, feature_cache)
    validation, sample, analyse_errors, results, _ = task.evaluate(
        predictor, records, data, "validation", progress
    )
    test = None
    if data.examples.get("test"):
        test = task.evaluate(predictor, records, data, "test", progress).metrics
    evaluation = Evaluation(
        model_digest=trained.digest,
        records_key=data.key,
        steps=trained.steps,
        validation=validation,
        test=test,
    )
    with atomic_write(destination / SAMPLE_FILE) as file:
        np.save(file, sample)
    write_results(results, destination / RESULTS_FILE)
    write_error_analysis(analyse_errors(), destination)
    write_manifest(destination, evaluation)
    return evaluation


def _log_to_kfp(result: EvalMetrics, metrics: Metrics, confusion: ClassificationMetrics) -> None:
    values = {**result.metrics, "baseline": result.baseline, "evaluated": result.evaluated}
    for name, value in values.items():
        if value is not None:
            metrics.log_metric(name, value)
    if 0 < len(result.confusion) <= _MAX_CLASSES_IN_METADATA:
        names = list(result.confusion)
        rows = [[row.get(name, 0) for name in names] for row in result.confusion.values()]
        confusion.log_confusion_matrix(names, rows)


def run_task(
    training: str,
    output: str,
    run_id: str,
    trained: Model,
    records: Dataset,
    metrics: Metrics,
    confusion: ClassificationMetrics,
) -> None:
    if is_failed_trial(decode_output(output), run_id):
        return
    with step_context("evaluate", output, run_id) as step:
        batch_size = TrainSpec.model_validate_json(training).eval_batch_size
        model = download_model(step, step.folder(trained))
        shards = download_records(
            step.store, step.folder(records), step.progress, "validation", "test"
        )
        result = evaluate(
            model,
            shards,
            step.run.evaluation,
            batch_size,
            step.progress,
            feature_cache=step.workspace.feature_cache,
        ).validation
        metrics.uri = confusion.uri = step.store.upload(step.run.evaluation)
        _log_to_kfp(result, metrics, confusion)
        if step.is_trial:
            discard_weights(step.workspace, model)
        summary = format_evaluation(result.metrics, result.evaluated, result.task)
        baseline = f"{next(iter(result.metrics))} {format_score(result.baseline)}"
        step.record("done", f"{summary}; {task_spec(result.task).info.baseline} gets {baseline}")


@component
def evaluate_op(
    training: str,
    output: str,
    run_id: str,
    trained: Input[Model],
    records: Input[Dataset],
    metrics: Output[Metrics],
    confusion: Output[ClassificationMetrics],
) -> None:
    """Evaluate the model on every validation example."""
    from tpuline.components.evaluate import run_task

    run_task(training, output, run_id, trained, records, metrics, confusion)
