"""A spec's endpoint. Each change is safe to repeat, since tpuline chooses every id."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tpuline.cloud.services import OutcomeUnknownError, RequestRefusedError, Service, pause
from tpuline.cloud.vertex import last_part, service
from tpuline.specs.cloud import OWN_LABEL
from tpuline.specs.deploy import DeploySpec, EndpointStatus
from tpuline.specs.errors import TpulineError
from tpuline.specs.vertex_context import VertexContext

_OPERATION_SECONDS, _POLL_SECONDS = 3600, 10
_MAX_ATTEMPTS = 6
# How long an operation whose reply was lost may take to be listed.
_LISTING_SECONDS = 30


@dataclass(frozen=True)
class Deployment:
    id: str
    version: int
    traffic: int
    machine: str
    replicas: tuple[int, int]
    """The fewest and the most."""

    def settings(self) -> DeploySpec:
        """Not validated, since the console allows more machines than a spec does."""
        fewest, most = self.replicas
        return DeploySpec.model_construct(
            machine=self.machine, min_replicas=fewest, max_replicas=most
        )

    def has_resources(self, spec: DeploySpec) -> bool:
        replicas = spec.min_replicas, spec.most_replicas
        return (self.machine, self.replicas) == (spec.machine, replicas)


@dataclass(frozen=True)
class Endpoint:
    name: str
    host: str
    deployments: tuple[Deployment, ...]
    is_ours: bool
    """False if tpuline did not make it, or if it also serves a model of someone else's."""

    def has(self, deployment_id: str) -> bool:
        return any(deployment.id == deployment_id for deployment in self.deployments)

    def status(self) -> EndpointStatus:
        traffic = dict.fromkeys((deployment.version for deployment in self.deployments), 0)
        for deployment in self.deployments:
            traffic[deployment.version] += deployment.traffic
        url = f"https://{self.host}/v1/{self.name}:predict"
        return EndpointStatus(endpoint=self.name, url=url, traffic=traffic)


def find(vertex: VertexContext) -> Endpoint | None:
    proto = service(vertex, "Endpoint").find("get_endpoint", _place(vertex), name=_name(vertex))
    if proto is None:
        return None
    models = {last_part(entry.model).partition("@")[0] for entry in proto.deployed_models}
    return Endpoint(
        name=proto.name,
        host=proto.dedicated_endpoint_dns.removeprefix("https://"),
        deployments=tuple(_deployment(e, proto.traffic_split) for e in proto.deployed_models),
        is_ours=proto.labels.get(OWN_LABEL) == vertex.id and models <= {vertex.id},
    )


def settled(vertex: VertexContext) -> Endpoint | None:
    """The endpoint once no operation is changing it, such as one that a killed step started."""
    _await(vertex, lambda: all(operation.done for operation in _operations(vertex)))
    return find(vertex)


def create(vertex: VertexContext) -> Endpoint:
    endpoint = {
        "display_name": vertex.id,
        "labels": vertex.labels,
        "encryption_spec": vertex.encryption,
        "dedicated_endpoint_enabled": True,  # A shared one refuses a request over 1.5 MB.
    }
    request = {"parent": vertex.parent, "endpoint_id": vertex.id, "endpoint": endpoint}
    return _change(vertex, "create_endpoint", request, lambda _: True)


def deploy(
    vertex: VertexContext, deployment_id: str, version: int, spec: DeploySpec, old: str | None
) -> Endpoint:
    """The version takes the canary's share of the traffic from the deployment `old`, or all."""
    deployment = {
        "id": deployment_id,
        "display_name": f"{vertex.id}@{version}",
        "model": f"{vertex.parent}/models/{vertex.id}@{version}",
        "dedicated_resources": {
            "machine_spec": {"machine_type": spec.machine},
            "min_replica_count": spec.min_replicas,
            "max_replica_count": spec.most_replicas,
        },
    }
    split = {"0": spec.canary, old: 100 - spec.canary} if old else {"0": 100}
    request = {"endpoint": _name(vertex), "deployed_model": deployment, "traffic_split": split}
    return _change(vertex, "deploy_model", request, lambda found: found.has(deployment_id))


def undeploy(vertex: VertexContext, deployment_id: str, heir: str | None) -> Endpoint:
    """Remove a deployment. In the same call, the deployment `heir` takes all the traffic."""
    split = {heir: 100} if heir else {}
    request = {"endpoint": _name(vertex), "deployed_model_id": deployment_id}
    return _change(
        vertex,
        "undeploy_model",
        {**request, "traffic_split": split},
        lambda found: not found.has(deployment_id),
    )


def predict(endpoint: Endpoint, body: dict[str, Any]) -> tuple[str, list[Any]]:
    """Send one request. Returns the id of the deployment that took it, and the predictions."""
    dedicated = Service(endpoint.host, "", "roles/aiplatform.user")
    place = f"Endpoint {last_part(endpoint.name)}"
    reply = dedicated.post(f"v1/{endpoint.name}:predict", place, body, repeatable=False)
    return reply.get("deployedModelId", ""), reply.get("predictions", [])


def _change(
    vertex: VertexContext, method: str, request: dict[str, Any], done: Callable[[Endpoint], bool]
) -> Endpoint:
    """Send `request` until the endpoint is as `done` wants it, or its operation fails."""
    earlier = {operation.name for operation in _operations(vertex)}
    problem: object = "it changed nothing"
    for attempt in range(_MAX_ATTEMPTS + 1):
        if (endpoint := settled(vertex)) and done(endpoint):
            return endpoint
        for operation in _operations(vertex):
            if operation.name not in earlier and operation.error.code:
                raise TpulineError(f"{_place(vertex)}: {operation.error.message.rstrip('.')}.")
        if attempt == _MAX_ATTEMPTS:
            break
        try:
            _await(
                vertex, service(vertex, "Endpoint").create(method, _place(vertex), **request).done
            )
        except (OutcomeUnknownError, RequestRefusedError) as error:
            if isinstance(error, RequestRefusedError) and error.status != HTTPStatus.CONFLICT:
                raise
            problem = error
            pause(_LISTING_SECONDS)
    raise TpulineError(f"{_place(vertex)}: {method} did not take effect ({problem}).")


def _await(vertex: VertexContext, ended: Callable[[], bool]) -> None:
    for _ in range(_OPERATION_SECONDS // _POLL_SECONDS):
        if service(vertex, "Endpoint").with_retries(ended, _place(vertex)):
            return
        pause(_POLL_SECONDS)
    raise TpulineError(f"{_place(vertex)}: an operation has not ended after an hour.")


def _operations(vertex: VertexContext) -> Iterator[Any]:
    client, token = service(vertex, "Endpoint"), ""
    while page := client.find(
        "list_operations", _place(vertex), name=_name(vertex), page_token=token
    ):
        yield from page.operations
        if not (token := page.next_page_token):
            return


def _deployment(proto: Any, split: dict[str, int]) -> Deployment:
    resources = proto.dedicated_resources
    fewest = resources.min_replica_count
    return Deployment(
        id=proto.id,
        version=int(proto.model_version_id or 0),
        traffic=split.get(proto.id, 0),
        machine=resources.machine_spec.machine_type,
        replicas=(fewest, resources.max_replica_count or fewest),
    )


def _name(vertex: VertexContext) -> str:
    return f"{vertex.parent}/endpoints/{vertex.id}"


def _place(vertex: VertexContext) -> str:
    return f"Endpoint {vertex.id}"
