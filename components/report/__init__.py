"""Works out a run's outcome, writes its report and sends notifications. It runs on every exit."""

import json
from collections.abc import Iterator
from pathlib import Path

from kfp.dsl import HTML, Output, PipelineTaskFinalStatus

from tpuline.cloud.vertex import experiments
from tpuline.components.cleanup import clean
from tpuline.components.context import StepContext, context_for
from tpuline.components.report.notifications import send_notifications
from tpuline.components.report.outcome import NO_CAUSE, collect_report_data, failed_report_result
from tpuline.components.report.page import render
from tpuline.components.report.search import report_search
from tpuline.components.report.tracking import tracked_run, tracked_trials
from tpuline.components.wrapping import component, decode_output, decode_run_id
from tpuline.specs.automation import NotifySpec
from tpuline.specs.errors import explain
from tpuline.specs.results import RunResult
from tpuline.specs.retention import Retention
from tpuline.storage.atomic import write_text
from tpuline.storage.workspace import Workspace


def report(
    name: str,
    output: str | Path | Workspace,
    run_id: str,
    cause: str | None = None,
    notify: NotifySpec | None = None,
    retention: Retention | None = None,
) -> RunResult:
    """Write a run's result and report. `cause` is why it ended, in case no step recorded that.

    With a `retention`, it then removes what is old from the output.
    """
    workspace = output if isinstance(output, Workspace) else Workspace(Path(output).absolute())
    step = context_for("report", workspace, run_id)
    try:
        result, tracked = _write_report(name, step, cause)
    except Exception as error:  # Such as a full disk, or a bucket that the account cannot use.
        send_notifications(failed_report_result(name, step, error), notify, step.project)
        raise
    deliveries = send_notifications(result, notify, step.project)
    notices = tuple(_track_and_clean(step, tracked, retention))
    if deliveries or notices:
        result = result.model_copy(update={"notifications": deliveries, "notices": notices})
        step.run.write_result(result)
    return result


def _write_report(
    name: str, step: StepContext, cause: str | None
) -> tuple[RunResult, list[experiments.ExperimentRun]]:
    plan = step.run.plan()
    if plan and plan.search:
        result, page, trials = report_search(name, step, plan.search, cause)
        tracked = tracked_trials(result, trials)
    else:
        data = collect_report_data(name, step, cause)
        result, page, tracked = data.result, render(data), [tracked_run(data.result, plan)]
    write_text(step.run.report, page)
    step.store.upload(step.run.report)
    step.run.write_result(result)
    return result, tracked


def _track_and_clean(
    step: StepContext, tracked: list[experiments.ExperimentRun], retention: Retention | None
) -> Iterator[str]:
    """Yields notices. The outcome is known by now, and no failure here may change it."""
    try:
        if step.vertex:
            experiments.track(step.vertex, tracked)
    except Exception as error:
        yield f"Vertex AI Experiments may not show this run. {explain(error)}"
    try:
        if retention and (done := clean(step.workspace, retention, own_run=step.run.id)).removed:
            yield done.summary
    except Exception as error:
        yield f"Old files were not all removed. {explain(error)}"


def run_task(
    name: str,
    output: str,
    run_id: str,
    page: HTML,
    notify: str = "",
    keep: str = "",
    kfp_error: str | None = None,
) -> None:
    step = context_for("report", decode_output(output), decode_run_id(run_id))
    step.check_release()
    channels = NotifySpec.model_validate_json(notify) if notify else None
    runner_error = step.runner_error(kfp_error)
    cause = runner_error and f"{NO_CAUSE} {runner_error}"
    retention = Retention.model_validate_json(keep) if keep else None
    result = report(json.loads(name), step.workspace, step.run.id, cause, channels, retention)
    for notice in result.notices:
        print(notice)
    for delivery in result.notifications:
        print(f"{delivery.channel}: {'sent' if delivery.sent else 'not sent'}. {delivery.detail}")
    step.attach_report(page)


@component
def report_op(
    name: str,
    output: str,
    run_id: str,
    status: PipelineTaskFinalStatus,
    page: Output[HTML],
    notify: str = "",
    keep: str = "",
) -> None:
    """Write the run's result and its report, however it ended."""
    from tpuline.components.report import run_task

    run_task(name, output, run_id, page, notify, keep, status.error_message)
