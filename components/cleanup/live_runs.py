"""Lists an output's runs in order, and finds those that are still going."""

import re
import time

from tpuline.cloud.vertex import pipeline_jobs
from tpuline.specs.budget import LONGEST_JOB_SECONDS
from tpuline.storage.workspace import RunFolder, Workspace


def all_runs(workspace: Workspace) -> list[RunFolder]:
    """Oldest first. It leaves out folders that are not named as a run is."""
    if not workspace.vertex:
        return [run for run in workspace.runs() if re.fullmatch(r"\d{8}-\d{6}", run.id)]
    # A scheduled run's id does not sort with the others.
    times = {job.id: job.created.timestamp() for job in pipeline_jobs.list_all(workspace.vertex)}
    for run in workspace.runs():
        if run.id not in times:
            times[run.id] = step.started if (step := run.step("validate")) else 0
    return [workspace.run(run_id) for run_id in sorted(times, key=times.__getitem__)]


def live_run_ids(workspace: Workspace, runs: list[RunFolder]) -> set[str]:
    if not workspace.vertex:
        return {run.id for run in runs if run.alive()}
    alive = {job.id: job.alive for job in pipeline_jobs.list_all(workspace.vertex)}
    return {run.id for run in runs if (alive[run.id] if run.id in alive else _may_be_alive(run))}


def _may_be_alive(run: RunFolder) -> bool:
    """For a run of another project or region that shares the bucket, whose state is unknown."""
    step = run.step("validate")
    return bool(step and time.time() - step.started < LONGEST_JOB_SECONDS and not run.result())
