"""Reads what a run's steps left behind, and says how the run ended."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tpuline import __version__
from tpuline.cloud.vertex import endpoints
from tpuline.components.context import StepContext
from tpuline.components.deploy import revert_unfinished
from tpuline.specs.dataset import ScanSummary
from tpuline.specs.errors import Finding, TpulineError, explain
from tpuline.specs.manifests import Evaluation, Export, Gallery, Sample, TrainedModel, Verdict
from tpuline.specs.results import (
    STEPS,
    Outcome,
    RunPlan,
    RunResult,
    StepRecord,
    StepSummary,
    format_time,
)
from tpuline.storage.workspace import (
    EVALUATION_FILE,
    GALLERY_FILE,
    LOGS,
    MISTAKES_FILE,
    SAVED_MODEL,
    SUSPECTS_FILE,
    TRAINING_FILE,
)

NO_CAUSE = (
    "It ended without recording a cause. It may have been killed for lack of memory: "
    "lower train.batch_size or choose a smaller model, and see the end of the log."
)
_SMOKE_TEST_PASSED = (
    "The smoke test ran every step on a sample. Ignore its metrics; nothing was promoted."
)


@dataclass(frozen=True)
class ReportData:
    """Everything that the report shows."""

    result: RunResult
    made_by: str
    """The run that trained and evaluated the model, which may be an earlier one."""
    plan: RunPlan | None = None
    inventory: ScanSummary | None = None
    findings: Sequence[Finding] = ()
    thumbnails: Sequence[Sample] = ()
    """Thumbnails of the images that the findings name."""
    cost: Sequence[str] = ()
    software: Mapping[str, object] = field(default_factory=lambda: {"tpuline": __version__})
    trained: TrainedModel | None = None
    evaluation: Evaluation | None = None
    mistakes: Sequence[Sample] = ()
    suspects: Sequence[Sample] = ()
    verdict: Verdict | None = None


class _Ending(NamedTuple):
    outcome: Outcome
    reason: str
    export: Path | None = None
    version: int | None = None
    made_by: str | None = None


def collect_report_data(name: str, step: StepContext, cause: str | None) -> ReportData:
    workspace, run, store, jobs = step.workspace, step.run, step.store, step.end_jobs()
    steps, plan = run.steps(), run.plan()
    deploys = bool(plan and plan.deploy)
    if deploys and (killed := steps.get("deploy")) and killed.status == "running":
        cause = revert_unfinished(step, cause or "Its step was killed.") or cause
    names = STEPS if deploys else STEPS[:-1]
    timeline = tuple(step_summary(key, steps.get(key), cause) for key in names)
    ending = _failure(timeline) or _decision(step, plan, steps, cause)
    source_run = workspace.run(ending.made_by or run.id)
    evaluation = store.find(run.evaluation, Evaluation)
    if evaluation is None and ending.export:  # An earlier run made the model.
        evaluation = store.read(ending.export, Evaluation, EVALUATION_FILE)
    trained = store.find(ending.export or run.export, TrainedModel, TRAINING_FILE)
    exported = store.find_intact(ending.export or run.export, Export)
    inventory = store.find(run.inventory, ScanSummary)
    verdict = None if ending.outcome in ("unchanged", "rehearsed") else source_run.gate_verdict()
    started = min((record.started for record in steps.values()), default=time.time())

    def address(path: Path | None) -> str | None:
        return store.address(path) if path and store.exists(path) else None

    def samples(folder: Path) -> Sequence[Sample]:
        return (store.find_intact(folder, Gallery, GALLERY_FILE) or Gallery()).exhibits

    model = workspace.model(trained.key) if trained else None
    validation = evaluation.validation if evaluation else None
    measured = {"metrics", "baseline", "evaluated", "task", "signatures"}
    result = RunResult(
        run_id=run.id,
        name=name,
        outcome=ending.outcome,
        reason=ending.reason,
        started=format_time(started),
        seconds=round(time.time() - started, 1),
        **(validation.model_dump(include=measured) if validation else {}),
        test_metrics=evaluation.test.metrics if evaluation and evaluation.test else None,
        comparison=verdict.comparison if verdict else None,
        data_changes=inventory.data_changes if inventory else None,
        steps=evaluation.steps if evaluation else 0,
        warm_start=start.version if (start := trained and trained.recipe.warm_start) else None,
        hardware=trained.hardware if trained else None,
        input_wait=trained.input_wait if trained else None,
        version=ending.version,
        **(_serving(step) if deploys else {}),
        records=address(workspace.records(plan.records_key) if plan else None),
        export=store.address(ending.export / SAVED_MODEL) if ending.export else None,
        formats=exported.formats if exported else (),
        report=store.address(run.report),
        log=address(run.log),
        training_logs=address(model and model / LOGS),
        mistakes=address(source_run.evaluation / MISTAKES_FILE),
        suspect_labels=address(model and model / SUSPECTS_FILE),
        drift=verdict.drift if verdict else None,
        console=step.console,
        cost_usd=step.cost(jobs, {entry.name: entry.seconds for entry in timeline}),
        timeline=timeline,
    )
    return ReportData(
        result=result,
        plan=plan,
        inventory=inventory,
        findings=[finding for record in steps.values() for finding in record.findings],
        thumbnails=samples(run.inventory),
        cost=step.describe_cost(result, jobs),
        software=step.lineage(result, jobs),
        made_by=source_run.id,
        trained=trained,
        evaluation=evaluation,
        mistakes=samples(source_run.evaluation),
        suspects=samples(model) if model else (),
        verdict=verdict,
    )


def _serving(step: StepContext) -> dict[str, Any]:
    with suppress(TpulineError):  # If it cannot be read, the deploy step has said so.
        if endpoint := step.vertex and endpoints.find(step.vertex):
            return endpoint.status().model_dump(include={"endpoint", "traffic"})
    return {}


def failed_report_result(name: str, step: StepContext, error: Exception) -> RunResult:
    """The result to send for a run whose own files cannot be read or written."""
    return RunResult(
        run_id=step.run.id,
        name=name,
        outcome="failed",
        reason=f"report: {explain(error)}",
        started=format_time(time.time()),
        seconds=0,
        report="",
        console=step.console,
        timeline=(),
    )


def step_summary(name: str, record: StepRecord | None, cause: str | None) -> StepSummary:
    if record is None:
        return StepSummary(name=name, status="skipped")
    if record.status == "running":
        seconds = round(time.time() - record.started, 2)
        ended = {"status": "failed", "seconds": seconds, "summary": cause or NO_CAUSE}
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
    step: StepContext, plan: RunPlan | None, steps: dict[str, StepRecord], cause: str | None
) -> _Ending:
    run, registry, verdict = step.run, step.registry(), step.run.gate_verdict()
    if plan and (number := plan.same_as_version):
        status = (
            "which is the champion"
            if plan.champion == number
            else f"though the champion is now version {plan.champion}"
        )
        reason = f"The same data and spec gave version {number}, {status}."
        source_run = next((v.run_id for v in registry.versions() if v.number == number), None)
        return _Ending("unchanged", reason, registry.folder(number), number, source_run)
    if plan and plan.blocked:
        return _Ending("rejected", f"{plan.blocked} Nothing was trained.")
    if plan and plan.same_as_rejected_run:
        earlier = step.workspace.run(plan.same_as_rejected_run)
        if verdict := earlier.gate_verdict():
            reason = f"The same data and spec were rejected in run {earlier.id}: {verdict.reason}"
            outcome: Outcome = "rejected" if plan.promote else "evaluated"
            return _Ending(outcome, reason, earlier.export, made_by=earlier.id)
    if plan and not plan.promote and verdict:
        would = f"The gate would {'pass' if verdict.passed else 'reject'} this model"
        return _Ending(
            "evaluated", f"{would}; nothing was registered. {verdict.reason}", run.export
        )
    if plan and plan.rehearsal and verdict and not verdict.passed:
        return _Ending("failed", f"gate: {verdict.reason}")
    if plan and plan.rehearsal and "register" in steps:
        return _Ending("rehearsed", _SMOKE_TEST_PASSED, run.export)
    if verdict and not verdict.passed:
        return _Ending("rejected", verdict.reason, run.export)
    if verdict and "register" in steps and ("deploy" in steps or not (plan and plan.deploy)):
        number = max(
            v.number for v in registry.versions() if v.model_digest == verdict.model_digest
        )
        return _Ending("promoted", verdict.reason, registry.folder(number), number)
    waiting = next((name for name in STEPS if name not in steps), STEPS[0])
    return _Ending("failed", f"{waiting}: {cause or 'It did not start. See the end of the log.'}")
