"""`doctor`'s check of the spec's endpoint: what it serves, and what it costs."""

from collections.abc import Callable

from tpuline.cloud.vertex import endpoints, models
from tpuline.components.deploy.rollout import not_ours
from tpuline.pipelines.vertex.check_result import CheckResult, gcloud
from tpuline.specs.costs import endpoint_cost
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.vertex_context import VertexContext


def check_endpoint(
    vertex: VertexContext, spec: DeploySpec | None, command: Callable[[str], str]
) -> CheckResult:
    """`command` makes a tpuline command line for the spec."""
    endpoint = endpoints.find(vertex)
    if endpoint and not endpoint.is_ours and spec:
        fix = gcloud(vertex, "ai endpoints describe", vertex.id, f"--region={vertex.region}")
        return "failed", not_ours(endpoint), fix
    if not (endpoint and endpoint.is_ours and endpoint.deployments):
        planned = spec and f" A deployment will cost {endpoint_cost(vertex.cloud, spec)} a month."
        return "ok", f"Nothing is deployed.{planned or ''}"
    first, *others = (endpoint_cost(vertex.cloud, d.settings()) for d in endpoint.deployments)
    detail = f"{endpoint.status().summary().capitalize()}. It costs {sum(others, first)} a month."
    champion = next((v.number for v in models.versions(vertex).values() if v.is_default), None)
    if [deployment.version for deployment in endpoint.deployments] != [champion]:
        drift = (
            f"Unless a rollout is going on, only the champion, version {champion}, should serve."
        )
        return "warning", f"{detail} {drift}", command("deploy")
    if spec is None:
        return "warning", f"{detail} The spec has no `deploy` section.", command("undeploy")
    return "ok", detail
