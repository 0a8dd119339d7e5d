"""Settles a run's outcome and writes its report. It runs on every exit."""

import json
from pathlib import Path

from kfp.dsl import HTML, Output, PipelineTaskFinalStatus

from tpuline.cloud import storage
from tpuline.cloud.workspace import Workspace
from tpuline.components.report.outcome import conclude
from tpuline.components.report.page import render
from tpuline.components.wrapping import component, decode_path
from tpuline.specs.results import RunResult


def report(name: str, output: str | Path, run_id: str, cause: str | None = None) -> RunResult:
    """`cause` is why the run ended, for when no step lived to record one."""
    workspace = Workspace(Path(output).absolute())
    run = workspace.run(run_id)
    result, evaluation = conclude(name, workspace, run, cause)
    findings = [finding for step in run.steps().values() for finding in step.findings]
    storage.write_text(run.report, render(result, evaluation, findings))
    run.write_result(result)
    return result


def run_task(name: str, output: str, run_id: str, page: HTML) -> None:
    page.uri = report(json.loads(name), decode_path(output), run_id).report


@component
def report_op(
    name: str, output: str, run_id: str, status: PipelineTaskFinalStatus, page: Output[HTML]
) -> None:
    """Write the run's result and its report, however it ended."""
    from tpuline.components.report import run_task

    # `status` is what marks an exit task to KFP. The steps' own records say more than it does.
    run_task(name, output, run_id, page)
