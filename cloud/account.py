"""Read-only checks of a project: its APIs, quotas and permissions."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tpuline.cloud.services import EMULATOR_VARIABLE, SCOPE, Service
from tpuline.specs.errors import InvalidInputError, first_line
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.google_errors import SIGN_IN

_USAGE = Service(
    "serviceusage.googleapis.com",
    "service_usage_v1.ServiceUsageClient",
    "roles/serviceusage.serviceUsageViewer",
)
_QUOTAS = Service(
    "cloudquotas.googleapis.com", "cloudquotas_v1.CloudQuotasClient", "roles/cloudquotas.viewer"
)
_PROJECTS = Service(
    "cloudresourcemanager.googleapis.com",
    "resourcemanager_v3.ProjectsClient",
    "roles/iam.securityReviewer",
)
# Google's Python client for it has no REST transport.
_IAM = Service("iam.googleapis.com", "", "roles/iam.serviceAccountUser")
_ACT_AS = "iam.serviceAccounts.actAs"
_METRIC = "aiplatform.googleapis.com/custom_model_training_"
# A pipeline's steps are custom jobs too, and count against these.
CORES_METRIC, DISK_METRIC = f"{_METRIC}cpus", f"{_METRIC}pd_ssd"


class Quota(NamedTuple):
    id: str
    limit: int
    """Negative if there is no limit."""


def signed_in_account() -> str | None:
    """Get a token, and return the account's name. None with an emulator, which needs neither."""
    if os.environ.get(EMULATOR_VARIABLE):
        return None
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    default: Callable[..., Any] = google.auth.default
    try:
        credentials = default(scopes=[SCOPE])[0]
        credentials.refresh(Request())
    except GoogleAuthError as error:
        raise InvalidInputError(f"Cannot sign in ({first_line(error)}). {SIGN_IN}") from None
    return str(getattr(credentials, "service_account_email", None) or "a user account")


def disabled_apis(vertex: VertexContext, apis: list[str]) -> list[str]:
    parent = f"projects/{vertex.project}"
    names = [f"{parent}/services/{api}" for api in apis]
    states = _USAGE.call("batch_get_services", parent, parent=parent, names=names).services
    enabled = {api.name.rpartition("/")[2] for api in states if api.state.name == "ENABLED"}
    return [api for api in apis if api not in enabled]


def quota_metric(vertex: VertexContext) -> str:
    """The name of the quota for the training job's accelerator."""
    return f"{_METRIC}{'preemptible_' if vertex.cloud.spot else ''}{vertex.machine.quota}"


def serving_metric(machine: str) -> str:
    """The name of the quota for an endpoint's cores."""
    family = machine.partition("-")[0]
    kind = "" if family in ("n1", "e2") else f"{family}_"
    return f"aiplatform.googleapis.com/custom_model_serving_{kind}cpus"


def quotas(vertex: VertexContext) -> dict[str, Quota]:
    """Vertex AI's quotas in the region, by their metric."""
    parent = f"projects/{vertex.project}/locations/global/services/aiplatform.googleapis.com"
    by_metric = {}
    for info in _QUOTAS.list_all("list_quota_infos", "The quotas", parent=parent, page_size=1000):
        # The most specific limit comes first.
        regional = [d for d in info.dimensions_infos if vertex.region in d.applicable_locations]
        by_metric[info.metric] = Quota(info.quota_id, regional[0].details.value if regional else 0)
    return by_metric


def may_act_as(email: str) -> bool:
    """Whether the signed-in account may start work as this service account."""
    path = f"v1/projects/-/serviceAccounts/{email}:testIamPermissions"
    return _ACT_AS in _IAM.post(path, email, {"permissions": [_ACT_AS]}).get("permissions", ())


def project_policy(vertex: VertexContext) -> Any:
    project = f"projects/{vertex.project}"
    return _PROJECTS.call("get_iam_policy", project, resource=project)


def roles_of(email: str, policies: Iterable[Any]) -> set[str]:
    """The roles that `policies` grant to the service account directly, and not through a group."""
    bindings = (binding for policy in policies if policy for binding in policy.bindings)
    return {binding.role for binding in bindings if f"serviceAccount:{email}" in binding.members}
