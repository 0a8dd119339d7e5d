"""Reads what a run's steps left behind, and says how the run ended."""

import datetime
import time
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud import storage
from tpuline.cloud.registry import Registry
from tpuline.cloud.workspace import (
    EVALUATION_FILE,
    LOGS,
    SAVED_MODEL,
    TRAINING_FILE,
    RunFolder,
    Workspace,
)
from tpuline.specs.manifests import Evaluation, TrainedModel
from tpuline.specs.results import STEPS, Outcome, RunResult, StepRecord, StepSummary

_NO_CAUSE = (
    "It ended without recording a cause. It may have been killed for lack of memory: "
    "lower train.batch_size or model.image_size, and see the end of the log."
)
_REHEARSED = "Every step ran, on a sample. The scores mean nothing, and nothing was promoted."


@dataclass(frozen=True)
class _Ending:
    outcome: Outcome
    reason: str
    export: Path | None = None
    version: int | None = None


def conclude(
    name: str, workspace: Workspace, run: RunFolder, cause: str | None
) -> tuple[RunResult, Evaluation | None]:
    steps = run.steps()
    timeline = tuple(_summary(step, steps.get(step), cause) for step in STEPS)
    ending = _failure(timeline) or _decision(workspace, run, steps, cause)
    evaluation = storage.find_manifest(run.evaluation, Evaluation)
    if evaluation is None and ending.export:  # An earlier run made the model.
        evaluation = storage.read_manifest(ending.export, Evaluation, EVALUATION_FILE)
    trained = ending.export and storage.find_manifest(ending.export, TrainedModel, TRAINING_FILE)
    logs = workspace.model(trained.key) / LOGS if trained else None
    plan = run.plan()
    records = workspace.records(plan.records_key) if plan else None
    started = min((step.started for step in steps.values()), default=time.time())
    result = RunResult(
        run_id=run.id,
        name=name,
        outcome=ending.outcome,
        reason=ending.reason,
        started=datetime.datetime.fromtimestamp(int(started), datetime.UTC).isoformat(),
        seconds=round(time.time() - started, 1),
        metrics=evaluation.validation.metrics if evaluation else {},
        test_metrics=evaluation.test.metrics if evaluation and evaluation.test else None,
        baseline=evaluation.validation.baseline if evaluation else None,
        evaluated=evaluation.validation.evaluated if evaluation else 0,
        steps=evaluation.steps if evaluation else 0,
        hardware=trained.hardware if trained else None,
        input_wait=trained.input_wait if trained else None,
        version=ending.version,
        records=str(records) if records and records.is_dir() else None,
        export=str(ending.export / SAVED_MODEL) if ending.export else None,
        report=str(run.report),
        log=str(run.log) if run.log.exists() else None,
        training_logs=str(logs) if logs and logs.is_dir() else None,
        timeline=timeline,
    )
    return result, evaluation


def _summary(name: str, record: StepRecord | None, cause: str | None) -> StepSummary:
    if record is None:
        return StepSummary(name=name, status="skipped")
    if record.status == "running":
        seconds = round(time.time() - record.started, 2)
        ended = {"status": "failed", "seconds": seconds, "summary": cause or _NO_CAUSE}
        record = record.model_copy(update=ended)
    return StepSummary.model_validate(record.model_dump())


def _failure(timeline: tuple[StepSummary, ...]) -> _Ending | None:
    for step in timeline:
        if step.status == "invalid":
            return _Ending("invalid", step.summary)
        if step.status == "failed":
            return _Ending("failed", f"{step.name}: {step.summary}")
    return None


def _decision(
    workspace: Workspace, run: RunFolder, steps: dict[str, StepRecord], cause: str | None
) -> _Ending:
    registry = Registry(workspace.root)
    plan, verdict = run.plan(), run.gate_verdict()
    if plan and (number := plan.same_as_version):
        standing = (
            "which is the champion"
            if plan.champion == number
            else f"though the champion is now version {plan.champion}"
        )
        reason = f"The same data and spec gave version {number}, {standing}."
        return _Ending("unchanged", reason, registry.folder(number), number)
    if plan and plan.same_as_rejected_run:
        earlier = workspace.run(plan.same_as_rejected_run)
        if verdict := earlier.gate_verdict():
            reason = f"The same data and spec were rejected in run {earlier.id}: {verdict.reason}"
            return _Ending("rejected", reason, earlier.export)
    if plan and plan.rehearsal and verdict and not verdict.passed:
        return _Ending("failed", f"gate: {verdict.reason}")
    if plan and plan.rehearsal and "register" in steps:
        return _Ending("rehearsed", _REHEARSED, run.export)
    if verdict and not verdict.passed:
        return _Ending("rejected", verdict.reason, run.export)
    if verdict and "register" in steps:
        number = next(
            v.number for v in registry.versions() if v.model_digest == verdict.model_digest
        )
        return _Ending("promoted", verdict.reason, registry.folder(number), number)
    waiting = next((name for name in STEPS if name not in steps), STEPS[0])
    return _Ending("failed", f"{waiting}: {cause or 'It did not start. See the end of the log.'}")
