"""Batch prediction jobs, which run a version's own serving container on files in the bucket."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tpuline.cloud.idempotent_create import create_once
from tpuline.cloud.vertex import last_part, service
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.vertex_context import VertexContext

KEY_FIELD = "key"
_RUNNING = ("QUEUED", "PENDING", "RUNNING", "CANCELLING", "PAUSED", "UPDATING")


@dataclass(frozen=True)
class BatchJob:
    name: str
    state: str
    error: str
    done: int
    """The instances that have been answered, or have failed."""
    results: str
    """The gs:// folder of the predictions and the errors."""

    @property
    def id(self) -> str:
        return last_part(self.name)

    @property
    def alive(self) -> bool:
        return self.state in _RUNNING


def start(
    vertex: VertexContext, title: str, version: int, folder: str, machines: DeploySpec, batch: int
) -> BatchJob:
    """The job called `title`, which reads `folder`/instances. It is started only if it is new."""
    client = service(vertex, "Job")
    job = {
        "display_name": title,
        "model": f"{vertex.parent}/models/{vertex.id}@{version}",
        "input_config": {
            "instances_format": "jsonl",
            "gcs_source": {"uris": [f"{folder}/instances/*.jsonl"]},
        },
        "instance_config": {"instance_type": "object", "key_field": KEY_FIELD},
        "output_config": {
            "predictions_format": "jsonl",
            "gcs_destination": {"output_uri_prefix": f"{folder}/results"},
        },
        "dedicated_resources": {
            "machine_spec": {"machine_type": machines.machine},
            "starting_replica_count": machines.most_replicas,
            "max_replica_count": machines.most_replicas,
        },
        "manual_batch_tuning_parameters": {"batch_size": batch},
        "labels": vertex.labels,
        "encryption_spec": vertex.encryption,
    }

    def find() -> BatchJob | None:
        request = {"parent": vertex.parent, "filter": f'display_name="{title}"'}
        return next(
            map(_job, client.list_all("list_batch_prediction_jobs", title, **request)), None
        )

    def create() -> BatchJob:
        request = {"parent": vertex.parent, "batch_prediction_job": job}
        return _job(client.create("create_batch_prediction_job", title, **request))

    return create_once(f"{folder}/claim", find, create)


def refresh(vertex: VertexContext, job: BatchJob) -> BatchJob:
    client = service(vertex, "Job")
    return _job(client.call("get_batch_prediction_job", f"Job {job.id}", name=job.name))


def cancel(vertex: VertexContext, job: BatchJob) -> None:
    ended = HTTPStatus.BAD_REQUEST  # The answer for a job that has ended, or is ending.
    client = service(vertex, "Job")
    client.call("cancel_batch_prediction_job", f"Job {job.id}", ignore=ended, name=job.name)


def _job(proto: Any) -> BatchJob:
    stats = proto.completion_stats
    return BatchJob(
        name=proto.name,
        state=proto.state.name.removeprefix("JOB_STATE_"),
        error=proto.error.message,
        done=stats.successful_count + stats.failed_count,
        results=proto.output_info.gcs_output_directory,
    )
