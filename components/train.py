"""Trains a model, resumes one that was interrupted, or reuses one that is finished."""

from pathlib import Path

from kfp.dsl import Dataset, Input, Model, Output

from tpuline.cloud import storage
from tpuline.cloud.storage import Stored
from tpuline.cloud.workspace import KERAS_FILE, Workspace
from tpuline.components.journal import recorded
from tpuline.components.wrapping import component
from tpuline.records.integrity import require_whole
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.specs.progress import Progress, silent
from tpuline.specs.recipe import derive_recipe
from tpuline.specs.run import ModelSpec, TrainSpec
from tpuline.trainers.backbones.timm import find_pretrained
from tpuline.trainers.keys import model_key


def train(
    records: Path,
    model: ModelSpec,
    training: TrainSpec,
    output: str | Path,
    progress: Progress = silent,
) -> Stored[TrainedModel]:
    """`records` is the folder that `convert` wrote."""
    data = storage.read_manifest(records, Records)
    recipe = derive_recipe(model, training, data.examples["train"])
    pretrained = find_pretrained(model)
    key = model_key(data.key, recipe, pretrained)
    folder = Workspace(Path(output)).model(key)
    finished = storage.find_manifest(folder, TrainedModel)
    if finished and not storage.first_damaged(folder, {KERAS_FILE: finished.digest}):
        return Stored(folder, finished, reused=True)
    require_whole(records, data, progress)

    from tpuline.trainers.checkpoints import Checkpoints
    from tpuline.trainers.tasks.classification import task

    checkpoints = Checkpoints(folder / "checkpoints", training.checkpoint_every)
    network, fit = task.train(records, data, recipe, pretrained, checkpoints, progress)
    network.save(folder / KERAS_FILE)
    trained = TrainedModel(
        key=key,
        records_key=data.key,
        classes=data.classes,
        recipe=recipe,
        digest=storage.digest_file(folder / KERAS_FILE),
        history=fit.history,
        resumed_from=fit.resumed_from,
        train_counts=data.train_counts,
    )
    storage.write_manifest(folder, trained)
    checkpoints.prune(keep=1)
    return Stored(folder, trained, reused=False)


def run_task(
    model: str, training: str, output: str, run_id: str, records: Dataset, trained: Model
) -> None:
    with recorded("train", output, run_id) as step:
        stored = train(
            Path(records.path),
            ModelSpec.model_validate_json(model),
            TrainSpec.model_validate_json(training),
            step.output,
            step.progress,
        )
        recipe, resumed_from = stored.manifest.recipe, stored.manifest.resumed_from
        trained.uri = str(stored.folder)
        trained.metadata.update(recipe.model_dump())
        summary = (
            f"{recipe.architecture}, {recipe.steps:,} steps of {recipe.batch_size:,}, "
            f"final loss {stored.manifest.history[-1].loss:.3f}"
        )
        if resumed_from and not stored.reused:
            summary += f"; resumed from step {resumed_from:,}"
        step.record("reused" if stored.reused else "done", summary)


@component
def train_op(
    model: str,
    training: str,
    output: str,
    run_id: str,
    records: Input[Dataset],
    trained: Output[Model],
) -> None:
    """Train the model, from its newest checkpoint if there is one."""
    from tpuline.components.train import run_task

    run_task(model, training, output, run_id, records, trained)
