"""Reads how a search's trials did, from what their steps recorded."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpuline.specs.manifests import Evaluation
from tpuline.specs.progress import Notice
from tpuline.specs.results import StepRecord
from tpuline.specs.trials import TRIAL_FILE, TRIAL_ID, SearchPlan, Trial, TrialSetup
from tpuline.storage import uris
from tpuline.storage.workspace import RunFolder, Workspace


class StoredTrial(NamedTuple):
    run: RunFolder
    setup: TrialSetup
    trial: Trial
    steps: dict[str, StepRecord]


def read_trials(parent: RunFolder, search: SearchPlan) -> Iterator[StoredTrial]:
    for run in parent.trials():
        if setup := run.store.find_intact(run.path, TrialSetup, TRIAL_FILE):
            steps = run.steps()
            outcome = _outcome(run.store.find_intact(run.evaluation, Evaluation), steps, search)
            seconds = round(sum(step.seconds for step in steps.values()), 1)
            values = {"number": setup.number, "overrides": setup.overrides, "seconds": seconds}
            yield StoredTrial(run, setup, Trial.model_validate(values | outcome), steps)


def _outcome(
    evaluation: Evaluation | None, steps: dict[str, StepRecord], search: SearchPlan
) -> dict[str, object]:
    if evaluation and evaluation.validation.metrics.get(search.metric) is None:
        return {"status": "failed", "reason": f"Its {search.metric} is not a number."}
    if evaluation:
        return {
            "status": "scored",
            **evaluation.validation.model_dump(include={"metrics", "evaluated"}),
        }
    for step in steps.values():
        if step.status in ("failed", "invalid"):
            return {"status": "failed", "reason": f"{step.name}: {step.summary}"}
    return {"status": "unfinished", "reason": "It was stopped, or killed for lack of memory."}


def is_failed_trial(workspace: Workspace, run_id: str) -> bool:
    """True for a trial whose training failed. Its task succeeds, so the next step has to ask."""
    step = workspace.run(run_id).step("train") if TRIAL_ID.fullmatch(run_id) else None
    return bool(step and step.status in ("failed", "invalid"))


def trial_notice(run: RunFolder, step: StepRecord) -> Notice | None:
    """The line that says how a trial ended, if it ends with `step`."""
    match, failed = TRIAL_ID.fullmatch(run.id), step.status in ("failed", "invalid")
    if not match or not (failed or (step.name, step.status) == ("evaluate", "done")):
        return None
    setup = run.store.read(run.path, TrialSetup, TRIAL_FILE)
    settings = " ".join(Trial(number=0, status="scored", overrides=setup.overrides).arguments())
    ending = f"failed: {step.summary}" if failed else step.summary.partition("; ")[0]
    return Notice(f"Trial {setup.number} ({settings}): {ending}")


def discard_weights(workspace: Workspace, model: Path) -> None:
    """Delete all but the curves of a trial that has its score. Its model can never ship."""
    folder = workspace.store.address(model)
    for place in (folder, f"{folder}/checkpoints"):
        for name in uris.contents(place)[1]:
            uris.remove(f"{place}/{name}")
