"""Puts the champion on the spec's Vertex AI endpoint, with a check and a way back."""

from typing import Optional

from kfp.dsl import Input, Model

from tpuline.components.context import StepContext, step_context
from tpuline.components.deploy.rollout import Rollout, open_rollout
from tpuline.components.wrapping import component
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.errors import TpulineError, explain
from tpuline.specs.fields import Manifest

_ATTEMPT_FILE = "deploy.json"


class DeployAttempt(Manifest):
    """Kept in the run's folder, so that a restarted step does not take a way back for success."""

    version: int
    failure: str = ""


def run_task(settings: str, output: str, run_id: str, registered: Model | None) -> None:
    with (
        step_context("deploy", output, run_id) as step,
        open_rollout(step.workspace, f"run {step.run.id}", step.progress, step.notify) as rollout,
    ):
        step.record(
            "done", _deploy(step, rollout, DeploySpec.model_validate_json(settings), registered)
        )


def _deploy(step: StepContext, rollout: Rollout, spec: DeploySpec, registered: Model | None) -> str:
    attempt = step.store.find(step.run.path, DeployAttempt, _ATTEMPT_FILE)
    if attempt is None:
        # With nothing new, a run mends the endpoint, but does not undo `tpuline undeploy`.
        number = _version(step, registered, mend=not rollout.state().undeployed)
        if number is None:
            return "there is no new version to deploy"
        step.store.write(step.run.path, attempt := DeployAttempt(version=number), _ATTEMPT_FILE)
    if not attempt.failure:
        try:
            return rollout.serve(attempt.version, spec)
        except TpulineError as error:
            attempt = DeployAttempt(version=attempt.version, failure=explain(error))
            step.store.write(step.run.path, attempt, _ATTEMPT_FILE)
    raise TpulineError(rollout.revert(attempt.version, attempt.failure))


def _version(step: StepContext, registered: Model | None, mend: bool) -> int | None:
    if registered:  # It has no version if another run's model became the champion first.
        return int(registered.metadata.get("version", 0)) or None
    champion = step.registry().champion() if mend else None
    return champion.number if champion else None


def revert_unfinished(step: StepContext, cause: str) -> str | None:
    """Go back from the rollout of a deploy step that was killed. Returns what to tell the user."""
    attempt = step.store.find(step.run.path, DeployAttempt, _ATTEMPT_FILE)
    if attempt is None:
        return None
    with open_rollout(step.workspace, f"run {step.run.id}") as rollout:
        return rollout.revert(attempt.version, attempt.failure or cause)


@component
def deploy_op(
    settings: str,
    output: str,
    run_id: str,
    champion: Optional[Input[Model]] = None,  # noqa: UP045 (KFP does not read the | form)
) -> None:
    """Roll the champion out to the endpoint. If it fails its check, go back."""
    from tpuline.components.deploy import run_task

    run_task(settings, output, run_id, champion)
