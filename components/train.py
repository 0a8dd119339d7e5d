"""Trains a model, resumes one that was interrupted, or reuses one that is finished."""

from pathlib import Path

from filelock import FileLock, Timeout
from kfp.dsl import Dataset, Input, Model, Output

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.context import StepContext, step_context
from tpuline.components.version_comparison import changes_since_champion
from tpuline.components.warm_start import choose_start, version_folders
from tpuline.components.wrapping import component
from tpuline.records.index.table import ExampleIndex
from tpuline.records.integrity import require_intact
from tpuline.specs.changes import DataChanges
from tpuline.specs.errors import TpulineError
from tpuline.specs.hardware_checks import require_shard_per_host
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.specs.progress import Notify, Progress, logged, silent
from tpuline.specs.recipe import Recipe
from tpuline.specs.sections import ModelSpec, TrainSpec, resolve_recipe
from tpuline.specs.tasks import task_spec
from tpuline.storage.manifests import Stored, read_manifest, write_manifest
from tpuline.storage.stores import LocalStore
from tpuline.storage.workspace import INDEX_FILE, Workspace
from tpuline.trainers.cpu_kernels import choose_cpu_kernels, has_large_batches
from tpuline.trainers.engines.hardware import require_hardware
from tpuline.trainers.job_process import launch
from tpuline.trainers.job_spec import TrainJob, find_trained_model
from tpuline.trainers.model_key import model_key
from tpuline.trainers.weights.model_init import find_model_init

_HIGH_INPUT_WAIT = 0.2


def train(
    records: Path,
    model: ModelSpec,
    training: TrainSpec,
    output: str | Path,
    progress: Progress = silent,
    notify: Notify = logged,
    *,
    recipe: Recipe | None = None,
) -> Stored[TrainedModel]:
    """Train on the folder that `convert` wrote. A run passes the `recipe` that it has resolved."""
    job = job_for(records, model, training, output, recipe)
    folder = Path(job.folder)
    if finished := find_trained_model(LocalStore(), folder):
        if model.function and finished.code != model.code:  # The project has moved.
            finished = finished.model_copy(update={"code": model.code})
            write_manifest(folder, finished)
        return Stored(folder, finished, reused=True)
    _require_ready(job, progress)
    try:
        with FileLock(folder / ".lock", timeout=0):
            launch(job, progress, notify)
    except Timeout:
        raise TpulineError(f"{folder} is being trained by another process. Wait for it.") from None
    return Stored(folder, read_manifest(folder, TrainedModel), reused=False)


def assist(job: TrainJob, progress: Progress, notify: Notify) -> None:
    """Do this host's share of a training that host 0 leads. It writes nothing."""
    _require_ready(job, progress)
    launch(job, progress, notify)


def job_for(
    records: Path,
    model: ModelSpec,
    training: TrainSpec,
    output: str | Path | Workspace,
    recipe: Recipe | None = None,
) -> TrainJob:
    data, workspace = read_manifest(records, Records), Workspace.of(output)
    # This comes first, since it refuses a model of another task, whose weights cannot be found.
    fresh = recipe or resolve_recipe(model, training, data)
    init, registry = find_model_init(data.task, model), open_registry(workspace)
    if recipe is None:
        changes = _changes_since_champion(records, data, workspace) if training.warm_start else None
        recipe = choose_start(data.key, fresh, training, init, workspace, changes).recipe
    start = recipe.warm_start
    return TrainJob(
        records=str(records),
        recipe=recipe,
        model=model,
        training=training,
        folder=str(workspace.model(model_key(data.key, recipe, init))),
        feature_cache=workspace.feature_cache,
        champion_folders=version_folders(registry, start.version, workspace) if start else (),
    )


def _changes_since_champion(
    folder: Path, data: Records, workspace: Workspace
) -> DataChanges | None:
    index = ExampleIndex.read(folder / INDEX_FILE)
    if index is None:
        return None
    return changes_since_champion(workspace, data, lambda: index, remember=True)


def planned_recipe(step: StepContext, planned: bool) -> Recipe | None:
    """The recipe that this run's validate step resolved. A user's own pipeline may have none."""
    plan = step.run.plan() if planned else None
    return plan.recipe if plan else None


def _require_ready(job: TrainJob, progress: Progress) -> None:
    require_hardware(job.training)
    data = read_manifest(Path(job.records), Records)
    if cluster := job.training.cluster:
        require_shard_per_host(sum(shard.split == "train" for shard in data.shards), cluster.hosts)
    require_intact(Path(job.records), data, progress)


def _summary(stored: Stored[TrainedModel]) -> str:
    trained, recipe = stored.manifest, stored.manifest.recipe
    steps_run = max([point.step for point in trained.history] + [s.step for s in trained.scores])
    summary = f"{recipe.architecture}, {steps_run:,} steps of {recipe.batch_size:,}"
    if trained.history:
        summary += f", final loss {trained.history[-1].loss:.3f}"
    if steps_run < recipe.steps:
        summary += f"; stopped early ({recipe.steps:,} were planned)"
    if trained.best_step:
        summary += f"; kept step {trained.best_step:,}"
    if recipe.warm_start:
        summary += f"; started from version {recipe.warm_start.version}"
    if recipe.ema:
        summary += "; averaged weights"
    if stored.reused:
        return summary
    if trained.resumed_from:
        summary += f"; resumed from step {trained.resumed_from:,}"
    if trained.input_wait is not None and not trained.analysis:
        summary += f"; waited for input {trained.input_wait:.0%} of the time"
        if trained.input_wait >= _HIGH_INPUT_WAIT and task_spec(recipe.task).info.reads_images:
            summary += " (data.max_side makes large images quicker to read)"
    return summary


def run_task(
    model: str,
    training: str,
    output: str,
    run_id: str,
    records: Dataset,
    trained: Model,
    planned: bool = False,
) -> None:
    model_spec = ModelSpec.model_validate_json(model)
    train_spec = TrainSpec.model_validate_json(training)
    choose_cpu_kernels(large_batches=has_large_batches(model_spec, train_spec))
    with step_context("train", output, run_id) as step:
        folder, recipe = step.folder(records), planned_recipe(step, planned)
        root = step.workspace.root
        stored = train(
            folder, model_spec, train_spec, root, step.progress, step.notify, recipe=recipe
        )
        finish_step(step, stored, trained)


def finish_step(step: StepContext, stored: Stored[TrainedModel], artifact: Model) -> None:
    artifact.uri = step.store.address(stored.folder)
    artifact.metadata.update(stored.manifest.recipe.model_dump(mode="json", exclude_none=True))
    analysis = stored.manifest.analysis
    findings = [leak.finding() for leak in analysis.leaks] if analysis else []
    step.record("reused" if stored.reused else "done", _summary(stored), findings)


@component
def train_op(
    model: str,
    training: str,
    output: str,
    run_id: str,
    records: Input[Dataset],
    trained: Output[Model],
    planned: bool = False,
) -> None:
    """Train the model, from its newest checkpoint if there is one."""
    from tpuline.components.train import run_task

    run_task(model, training, output, run_id, records, trained, planned)
