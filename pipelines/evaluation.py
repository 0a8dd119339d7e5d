"""Evaluates a registered model on labelled data. It writes a report, and changes nothing else."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.report.outcome import ReportData
from tpuline.components.report.page import render
from tpuline.components.version_comparison import diff_with_export, evaluate_export
from tpuline.records import tfrecord
from tpuline.records.cache import Cache
from tpuline.records.conversion import convert
from tpuline.records.index.table import ExampleIndex
from tpuline.records.scan import scan_dataset
from tpuline.records.shard_reader import read_split
from tpuline.records.shard_writer import describe_shard
from tpuline.specs.errors import Finding, InvalidInputError, join_some, printable
from tpuline.specs.fields import FrozenModel
from tpuline.specs.manifests import Evaluation, Metrics, Records, TrainedModel
from tpuline.specs.progress import Progress, silent
from tpuline.specs.results import RunResult, format_time
from tpuline.specs.run import RunSpec
from tpuline.specs.tasks import task_spec
from tpuline.storage.atomic import write_text
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import INDEX_FILE, MISTAKES_FILE, TRAINING_FILE, Workspace
from tpuline.trainers.error_analysis import write_error_analysis


class VersionEvaluation(FrozenModel):
    """What `tpuline evaluate --json` prints."""

    version: int
    task: str
    reason: str
    metrics: Metrics
    baseline: float
    evaluated: int
    excluded: int
    """Examples that were left out, because the version was trained on them."""
    report: str
    mistakes: str
    findings: tuple[Finding, ...]


def evaluate_version(
    spec: RunSpec, workspace: Workspace, number: int | None = None, progress: Progress = silent
) -> VersionEvaluation:
    """Evaluate version `number`, or else the champion, of `workspace` on `spec.data.source`."""
    started, registry, source = time.time(), open_registry(workspace), printable(spec.data.source)
    version = registry.champion() if number is None else registry.version(number)
    if version is None:
        raise InvalidInputError("There is no registered model yet. `tpuline run` makes one.")
    number, unit = version.number, task_spec(spec.task).info.unit
    export = registry.download(number)
    trained = read_manifest(export, TrainedModel, TRAINING_FILE)
    if trained.recipe.task != spec.task:
        raise InvalidInputError(
            f"task: version {number} was trained for {trained.recipe.task}, and the spec says "
            f"{spec.task}. Use the spec that trained it."
        )
    local = Workspace.of(spec.output)
    with Cache(local.cache, spec.data.max_side) as cache:
        scan = scan_dataset(spec.data, progress, cache, task=spec.task, evaluation_only=True)

    with tempfile.TemporaryDirectory(prefix="tpuline-") as scratch:
        stored = convert(scan, spec.data, scratch, progress)
        records, index = stored.manifest, ExampleIndex(stored.folder / INDEX_FILE)
        diff = diff_with_export(export, number, workspace, records, index, remember=False)
        trained_on = diff.trained_on if diff else np.zeros(records.examples["validation"], bool)
        if trained_on.all():
            raise InvalidInputError(
                f"{source}: version {number} was trained on all {len(trained_on):,} of its {unit}, "
                f"so a score on them would mean nothing. Give {unit} that it has not seen."
            )
        renamed = diff.changes.renamed if diff else {}
        renamed, unknown = _match_classes(trained.classes, records.classes, renamed, source)
        records = _drop_examples(stored.folder, records, trained_on)
        output = evaluate_export(export, stored.folder, records, renamed, progress)
        errors = output.analyse_errors()

    reason = f"Version {number} on {source}."
    if trained_on.any():
        reason += f" It was trained on {trained_on.sum():,} of the {unit}, which were left out."
    if unknown:
        reason += f" It lacks the classes {join_some(unknown)}, so those count as mistakes."
    folder = local.evaluations / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(started))}-v{number}"
    result = RunResult(
        run_id=folder.name,
        name=spec.name,
        outcome="evaluated",
        reason=reason,
        started=format_time(started),
        seconds=round(time.time() - started, 1),
        version=number,
        report=str(folder / "report.html"),
        mistakes=str(folder / MISTAKES_FILE),
        timeline=(),
    )
    findings = scan.inventory.findings
    write_error_analysis(errors, folder)
    evaluation = Evaluation(
        model_digest=trained.digest,
        records_key="",
        steps=trained.steps,
        validation=output.metrics,
        test=None,
    )
    report = ReportData(
        result=result,
        made_by=result.run_id,
        findings=findings,
        trained=trained,
        evaluation=evaluation,
        mistakes=errors.samples,
    )
    write_text(Path(result.report), render(report))
    return VersionEvaluation(
        **result.model_dump(include={"version", "reason", "report", "mistakes"}),
        **output.metrics.model_dump(include={"task", "metrics", "baseline", "evaluated"}),
        excluded=int(trained_on.sum()),
        findings=findings,
    )


def _match_classes(
    model: Sequence[str], data: Sequence[str], renamed: Mapping[str, str], source: str
) -> tuple[dict[str, str], list[str]]:
    """The data's spelling of the model's classes where it differs, and the data's new classes."""
    spellings = {name.casefold(): name for name in data if name not in model}
    names = {
        n: spellings[n.casefold()] for n in model if n not in data and n.casefold() in spellings
    }
    names |= renamed
    unknown = sorted(set(data) - {names.get(name, name) for name in model})
    if data and len(unknown) == len(data):
        raise InvalidInputError(
            f"{source} has the classes {join_some(data)}, and the model has {join_some(model)}. "
            "Name the data's classes as the model does."
        )
    return names, unknown


def _drop_examples(folder: Path, records: Records, dropped: np.ndarray) -> Records:
    """A manifest whose validation split lacks the `dropped` records."""
    if not dropped.any():
        return records
    kept = set(np.flatnonzero(~dropped).tolist())
    with (folder / "unseen").open("wb") as file:
        for _, _, record in read_split(folder, records, "validation", kept):
            file.write(tfrecord.frame(record))
    shards = (describe_shard(folder / "unseen", "validation", len(kept)),)
    return records.model_copy(update={"shards": shards, "examples": {"validation": len(kept)}})
