"""Changes a spec's endpoint from a command: `deploy`, `undeploy`, `promote` and `rollback`."""

import uuid

from tpuline.cloud.vertex import endpoints
from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.deploy.rollout import open_rollout
from tpuline.specs.deploy import DeploySpec, EndpointStatus
from tpuline.specs.errors import InvalidInputError, TpulineError, explain
from tpuline.specs.progress import Notice, Notify, Progress, logged, silent
from tpuline.storage.workspace import Workspace

_INTERRUPTED = "Interrupted. The endpoint may be halfway: `tpuline deploy` or `undeploy` finishes."


def require_champion(workspace: Workspace) -> int:
    if champion := open_registry(workspace).champion():
        return champion.number
    raise InvalidInputError(
        f"{workspace.store.address(workspace.root)} has no champion yet. `tpuline run` makes one."
    )


def current_settings(workspace: Workspace) -> DeploySpec | None:
    """The machine and the replicas of the deployment that serves. None if nothing is deployed."""
    assert workspace.vertex
    endpoint = endpoints.find(workspace.vertex)
    if not (endpoint and endpoint.is_ours and endpoint.deployments):
        return None
    return max(endpoint.deployments, key=lambda deployment: deployment.traffic).settings()


def deploy(
    workspace: Workspace,
    number: int,
    settings: DeploySpec,
    progress: Progress = silent,
    notify: Notify = logged,
) -> EndpointStatus:
    """Roll the champion, version `number`, out. If it fails, the one that serves is champion."""
    try:
        with open_rollout(workspace, _holder(), progress, notify) as rollout:
            try:
                summary = rollout.serve(number, settings)
            except TpulineError as error:
                raise TpulineError(rollout.revert(number, explain(error))) from error
            notify(Notice(f"{summary.capitalize()}."))
            return rollout.status()
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_INTERRUPTED) from None


def undeploy(workspace: Workspace, notify: Notify = logged) -> EndpointStatus:
    with open_rollout(workspace, _holder(), notify=notify) as rollout:
        rollout.undeploy()
        return rollout.status()


def _holder() -> str:
    return f"another tpuline command ({uuid.uuid4().hex[:8]})"
