"""Moves an endpoint's traffic to the champion, and back if the champion fails its check.

The deployment that is being checked is noted in the bucket before it is requested. So whoever
comes after a killed rollout can tell it from the one that is known to work.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tpuline.cloud.lease import Lease
from tpuline.cloud.vertex import endpoints
from tpuline.cloud.vertex.endpoints import Deployment, Endpoint
from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.deploy.canary import CanaryCheck
from tpuline.specs.deploy import DeploySpec, EndpointStatus
from tpuline.specs.errors import InvalidInputError, TpulineError, explain
from tpuline.specs.fields import Manifest
from tpuline.specs.progress import Notice, Notify, Progress, logged, silent
from tpuline.storage.workspace import Workspace


class RolloutState(Manifest):
    candidate: str = ""
    """The id of the deployment that is being rolled out."""
    passed: bool = False
    """True once the candidate has passed, while the old deployment is being removed."""
    undeployed: bool = False
    """True from `tpuline undeploy` until the next rollout."""


class Rollout:
    """The changes to a spec's endpoint. `open_rollout` makes one."""

    def __init__(
        self, workspace: Workspace, lease: Lease, progress: Progress, notify: Notify
    ) -> None:
        assert workspace.vertex
        self._workspace, self._vertex, self._lease = workspace, workspace.vertex, lease
        self._progress, self._notify = progress, notify
        self._state_file = f"{self._vertex.project}.{self._vertex.region}.json"

    def state(self) -> RolloutState:
        store, folder = self._workspace.store, self._workspace.endpoints
        return store.find(folder, RolloutState, self._state_file) or RolloutState()

    def status(self) -> EndpointStatus:
        endpoint = endpoints.find(self._vertex)
        return endpoint.status() if endpoint else EndpointStatus()

    def serve(self, number: int, spec: DeploySpec) -> str:
        """Give version `number` all the traffic, and say what was done. On an error, `revert`."""
        if not self._is_champion(number):
            return f"version {number} is no longer the champion, so it was not deployed"
        endpoint, state = self._endpoint(), self.state()
        old = self._stable(endpoint)
        if old and old.version == number and old.has_resources(spec):
            self._keep_only(old.id)
            return f"version {number} already takes all the traffic"
        registry = open_registry(self._workspace)
        check = CanaryCheck(self._workspace, registry, number, self._progress)
        resumed = any(
            (entry.id, entry.version) == (state.candidate, number) and entry.has_resources(spec)
            for entry in (endpoint.deployments if endpoint else ())
        )
        new = state.candidate if resumed else self._start_candidate(number, endpoint, old)
        self._notify(Notice(f"Deploying version {number} on {spec.machine}. It takes a while."))
        self._lease.require()
        endpoint = endpoints.deploy(self._vertex, new, number, spec, old.id if old else None)
        examples = check.run(endpoint, new)
        if old and not self._is_champion(number):
            self._keep_only(old.id)
            return f"version {number} is no longer the champion, so it was undeployed"
        self._write_state(RolloutState(candidate=new, passed=True))
        self._keep_only(new)
        return f"version {number} passed on {examples:,} examples, and takes all the traffic"

    def revert(self, number: int, cause: str) -> str:
        """Undo a failed rollout of version `number`. Returns the whole story, for the user."""
        story = f"Version {number} could not be deployed. {cause}"
        try:
            stable = self._stable(self._endpoint())
            try:
                self._keep_only(stable.id if stable else None)
            finally:
                registry = open_registry(self._workspace)
                champion = stable and registry.reinstate(stable.version, instead_of=number)
        except TpulineError as error:
            if explain(error) == cause:
                return story
            return f"{story} Going back failed too: {explain(error)} Run `tpuline deploy`."
        if not (stable and champion):
            return f"{story} Nothing is deployed. `tpuline deploy` tries again."
        if stable.version == number:
            return f"{story} It serves as before. `tpuline deploy` tries again."
        status = ", and is the champion" if champion.number == stable.version else ""
        advice = f"To try again, promote version {number} with --on vertex."
        return f"{story} Version {stable.version} takes all the traffic{status}. {advice}"

    def undeploy(self) -> None:
        """Stop every replica. The endpoint itself is free, and stays so that its address does."""
        self._keep_only(None)
        self._write_state(RolloutState(undeployed=True))

    def _start_candidate(
        self, number: int, endpoint: Endpoint | None, old: Deployment | None
    ) -> str:
        if endpoint is None:
            endpoint = endpoints.create(self._vertex)
        self._keep_only(old.id if old else None)
        # Vertex AI does not say whether an id may be used again, so each is new.
        taken = (int(deployment.id) + 1 for deployment in endpoint.deployments)
        new = str(max([int(time.time()), *(n for n in taken if n < 10**10)]))
        self._write_state(RolloutState(candidate=new))
        return new

    def _keep_only(self, kept: str | None) -> None:
        """Undeploy all others. With None, the last to go takes the traffic until then."""
        endpoint = self._endpoint()
        ids = [deployment.id for deployment in endpoint.deployments] if endpoint else []
        for other in (name for name in ids if name != kept):
            heir = kept or ids[-1]
            self._lease.require()
            endpoints.undeploy(self._vertex, other, None if heir == other else heir)
        if self.state().candidate:
            self._write_state(RolloutState())

    def _stable(self, endpoint: Endpoint | None) -> Deployment | None:
        """The deployment to fall back on."""
        deployments, state = endpoint.deployments if endpoint else (), self.state()
        checked = [entry for entry in deployments if entry.id != state.candidate]
        if state.passed:
            checked = [entry for entry in deployments if entry.id == state.candidate] or checked
        return max(checked, key=lambda deployment: deployment.traffic, default=None)

    def _endpoint(self) -> Endpoint | None:
        endpoint = endpoints.settled(self._vertex)
        if endpoint and not endpoint.is_ours:
            raise InvalidInputError(not_ours(endpoint))
        return endpoint

    def _is_champion(self, number: int) -> bool:
        champion = open_registry(self._workspace).champion()
        return champion is not None and champion.number == number

    def _write_state(self, state: RolloutState) -> None:
        self._lease.require()
        self._workspace.store.write(self._workspace.endpoints, state, self._state_file)


def not_ours(endpoint: Endpoint) -> str:
    return (
        f"{endpoint.name} was not made by tpuline, or serves another model too, so it is left "
        "alone. Remove that model or the endpoint, or change the spec's name."
    )


@contextmanager
def open_rollout(
    workspace: Workspace, holder: str, progress: Progress = silent, notify: Notify = logged
) -> Iterator[Rollout]:
    """Wait until no one else is changing the endpoint. `holder` is a run's id, or a command."""
    vertex = workspace.vertex
    assert vertex
    uri = workspace.store.address(workspace.endpoints / f"{vertex.project}.{vertex.region}.lease")
    with Lease(uri, holder, lambda other: notify(Notice(f"Waiting for {other}."))) as lease:
        yield Rollout(workspace, lease, progress, notify)
