"""`doctor`'s checks of quota: for the training job, the steps and the endpoint."""

from collections.abc import Mapping

from tpuline.cloud import account
from tpuline.cloud.account import Quota
from tpuline.pipelines.vertex.check_result import CheckResult, gcloud
from tpuline.specs.budget import DEFAULT_CORES
from tpuline.specs.costs import DISK_GB
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.vertex_context import VertexContext


def check_job_quota(vertex: VertexContext, quotas: Mapping[str, Quota]) -> CheckResult:
    needed = vertex.machine.accelerator_count or vertex.machine.units
    return _compare(vertex, quotas, {account.quota_metric(vertex): needed}, "the job needs")


def check_step_quota(
    vertex: VertexContext, quotas: Mapping[str, Quota], job_disk_gb: int = DISK_GB
) -> CheckResult:
    """The train step runs beside its job, so both count. The other steps run one at a time."""
    job_cores = vertex.machine.units if account.quota_metric(vertex) == account.CORES_METRIC else 0
    needs = {
        account.CORES_METRIC: max(vertex.cloud.step_cores or 0, DEFAULT_CORES + job_cores),
        account.DISK_METRIC: DISK_GB + job_disk_gb,
    }
    return _compare(vertex, quotas, needs, "a run needs")


def check_endpoint_quota(
    vertex: VertexContext, quotas: Mapping[str, Quota], deploy: DeploySpec
) -> CheckResult:
    """Two versions are deployed during a rollout, and each counts with its most replicas."""
    needs = {account.serving_metric(deploy.machine): 2 * deploy.most_replicas * deploy.cores}
    return _compare(vertex, quotas, needs, "a rollout needs")


def _compare(
    vertex: VertexContext, quotas: Mapping[str, Quota], needs: Mapping[str, int], who_needs: str
) -> CheckResult:
    details = []
    for metric, needed in needs.items():
        if quota := quotas.get(metric):
            amount = "unlimited" if quota.limit < 0 else quota.limit
            details.append(f"{metric} is {amount} in {vertex.region}; {who_needs} {needed}.")
            if 0 <= quota.limit < needed:
                fix = gcloud(
                    vertex,
                    "beta quotas preferences create --service=aiplatform.googleapis.com",
                    f"--quota-id={quota.id}",
                    f"--dimensions=region={vertex.region}",
                    f"--preferred-value={needed}",
                    "--email=YOU",
                )
                return "failed", details[-1], fix
    if unlisted := [metric for metric in needs if metric not in quotas]:
        return "not checked", f"The project lists no quota named {unlisted[0]}."
    return "ok", f"{' '.join(details)} Other jobs may be using some of it."
