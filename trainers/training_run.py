"""Runs a `TrainJob` in this process: connects to the devices, trains, and writes the model."""

import dataclasses
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import mkdtemp

from tpuline.records.cache import scratch_folder
from tpuline.records.index.ancestors import index_ancestors
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.hardware_checks import require_divisible_batch
from tpuline.specs.manifests import CheckpointInfo, Records, TrainedModel
from tpuline.specs.progress import Notice, Notify, Progress
from tpuline.storage.digests import digest_file
from tpuline.storage.manifests import read_manifest, write_manifest
from tpuline.storage.workspace import ANCESTORS_FILE, KERAS_FILE, LOGS
from tpuline.trainers import engines
from tpuline.trainers.job_spec import TrainJob
from tpuline.trainers.loop import TrainingLoop
from tpuline.trainers.lr_schedules import depends_on_length
from tpuline.trainers.metric_writer import MetricWriter
from tpuline.trainers.resume import open_checkpoints
from tpuline.trainers.tasks import task_model
from tpuline.trainers.train_step import computing_in
from tpuline.trainers.warm_start import load_champion, starting_from
from tpuline.trainers.weights.model_init import find_model_init
from tpuline.trainers.weights.tpuline_export import Exported
from tpuline.trainers.workload import Finished, TrainContext

_CALIBRATION_EXAMPLES = 4_096


def execute(job: TrainJob, progress: Progress, notify: Notify) -> None:
    folder, settings, recipe = Path(job.folder), job.training, job.recipe
    records = read_manifest(Path(job.records), Records)
    init = find_model_init(recipe.task, job.model)
    workload = task_model(recipe.task).workload(Path(job.records), records, recipe, init)

    engine = engines.connect(settings, recipe.batch_size, workload.cpu_bfloat16)
    notify(Notice(f"{engine.hardware.summary()}."))
    require_divisible_batch(recipe.batch_size, engine.hardware.devices)
    if engine.any_host(engine.broadcast(folder.name.encode()) != folder.name.encode()):
        raise InvalidInputError(
            "train.cluster: the hosts differ in their data or their settings. Give each the same "
            "data and spec, apart from train.cluster.host."
        )

    parents = [init.path.parent] if isinstance(init, Exported) else []
    if recipe.warm_start:
        champion = load_champion(job, Path(mkdtemp(dir=scratch_folder())))
        build = starting_from(champion, workload.build, Path(job.records), records)
        workload, parents = dataclasses.replace(workload, build=build), [champion.folder]
    ancestors = index_ancestors(parents)
    if workload.prepare:
        workload = workload.prepare(workload, TrainContext(engine, job.feature_cache, progress))
    loop = TrainingLoop(workload, recipe, settings, engine, progress=progress, notify=notify)
    with ExitStack() as files:
        if engine.context.host == 0:
            root = (settings.checkpoints or str(folder.parent)).rstrip("/")
            info = CheckpointInfo(records_key=records.key, recipe=recipe)
            loop.checkpoints = open_checkpoints(root, info, init, settings.checkpoint_every, notify)
            mirror = f"{root}/{folder.name}/{LOGS}" if root != str(folder.parent) else None
            writer = MetricWriter(folder / LOGS, workload.metrics, mirror)
            loop.writer = files.enter_context(closing(writer))
        fit = loop.fit()
    outputs = (
        [*loop.validation_outputs(fit.weights, _CALIBRATION_EXAMPLES)] if workload.finish else []
    )

    if loop.checkpoints:
        _unlink_earlier_files(folder)
        with computing_in("float32"):  # Save a fresh copy, with nothing of the engine in it.
            model = workload.build()
            for variable, array in zip(model.variables, fit.weights, strict=True):
                variable.assign(array.astype(variable.dtype))
            finished = (
                workload.finish(model, outputs, folder) if workload.finish else Finished(model)
            )
            finished.model.save(folder / KERAS_FILE)
        lineage_files = {}
        if ancestors:
            ancestors.write(folder / ANCESTORS_FILE)
            lineage_files[ANCESTORS_FILE] = digest_file(folder / ANCESTORS_FILE)
        trained = TrainedModel(
            key=folder.name,
            records_key=records.key,
            classes=records.classes,
            class_ids=records.class_ids,
            recipe=recipe,
            digest=digest_file(folder / KERAS_FILE),
            history=fit.progress.history,
            resumed_from=fit.resumed_from,
            train_counts=records.train_counts,
            scores=fit.progress.scores,
            best_step=fit.progress.best_step,
            hardware=engine.hardware,
            input_wait=fit.input_wait,
            code=job.model.code if job.model.function else None,
            temperature=finished.temperature,
            thresholds=finished.thresholds,
            analysis=finished.analysis,
            lineage_files=lineage_files,
        )
        write_manifest(folder, trained)
        loop.checkpoints.keep_last()
        if not (settings.checkpoints or recipe.trial):
            loop.checkpoints.shrink_last(keep_optimizer=not depends_on_length(recipe))
    engine.any_host(False)  # A job may end when any host exits, so all wait for the chief.


def _unlink_earlier_files(folder: Path) -> None:
    """Exports may have links to the files of a damaged model, which must not be overwritten."""
    for path in folder.iterdir():
        if path.is_file() and not path.name.startswith("."):
            path.unlink()
