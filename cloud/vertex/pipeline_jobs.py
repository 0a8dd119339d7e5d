"""Pipeline runs on Vertex AI."""

import datetime
import uuid
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tpuline.cloud.vertex import last_part, service
from tpuline.specs.vertex_context import VertexContext

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


@dataclass(frozen=True)
class PipelineJob:
    id: str
    state: str
    created: datetime.datetime
    error: str
    step_jobs: tuple[str, ...]
    """The ids under which its steps log. A list of runs does not have them."""

    @property
    def alive(self) -> bool:
        return self.state not in _ENDED


def request(vertex: VertexContext, pipeline: dict[str, Any]) -> dict[str, Any]:
    """The request that creates a run, for a single run or a schedule."""
    job = {
        "display_name": vertex.id,
        "pipeline_spec": pipeline,
        "labels": vertex.labels,
        "runtime_config": {"gcs_output_directory": f"{vertex.home}/kfp"},
        "service_account": vertex.cloud.service_account,
        "network": vertex.cloud.network,
        "encryption_spec": vertex.encryption,
    }
    return {"parent": vertex.parent, "pipeline_job": job}


def submit(vertex: VertexContext, pipeline: dict[str, Any]) -> str:
    """Start a run and return its id. The id is chosen here, so a retry starts no second run."""
    now = datetime.datetime.now(datetime.UTC)
    run_id = f"{vertex.id}-{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    client = service(vertex, "Pipeline")
    body = {"pipeline_job_id": run_id, **request(vertex, pipeline)}
    client.call("create_pipeline_job", f"Run {run_id}", ignore=HTTPStatus.CONFLICT, **body)
    return run_id


def find(vertex: VertexContext, run_id: str) -> PipelineJob | None:
    name = f"{vertex.parent}/pipelineJobs/{run_id}"
    proto = service(vertex, "Pipeline").find("get_pipeline_job", f"Run {run_id}", name=name)
    return None if proto is None else _job(proto)


def list_all(vertex: VertexContext) -> list[PipelineJob]:
    """All runs, oldest first. They are found by name, since scheduled runs may lose labels."""
    jobs = service(vertex, "Pipeline").list_all(
        "list_pipeline_jobs",
        vertex.parent,
        parent=vertex.parent,
        filter=f'pipeline_name="{vertex.id}"',
        read_mask={"paths": ["name", "state", "create_time", "error"]},
    )
    return sorted(map(_job, jobs), key=lambda job: job.created)


def cancel(vertex: VertexContext, run_id: str) -> None:
    name = f"{vertex.parent}/pipelineJobs/{run_id}"
    ended = HTTPStatus.BAD_REQUEST  # The answer for a run that has ended, or is ending.
    service(vertex, "Pipeline").call(
        "cancel_pipeline_job", f"Run {run_id}", ignore=ended, name=name
    )


def delete(vertex: VertexContext, run_id: str) -> None:
    name, client = f"{vertex.parent}/pipelineJobs/{run_id}", service(vertex, "Pipeline")
    client.call("delete_pipeline_job", f"Run {run_id}", ignore=HTTPStatus.NOT_FOUND, name=name)


def console(vertex: VertexContext, run_id: str) -> str:
    return vertex.console(f"pipelines/runs/{run_id}")


def _job(proto: Any) -> PipelineJob:
    details = (task.executor_detail.container_detail for task in proto.job_detail.task_details)
    jobs = [job for detail in details for job in (*detail.failed_main_jobs, detail.main_job)]
    return PipelineJob(
        id=last_part(proto.name),
        state=proto.state.name.removeprefix("PIPELINE_STATE_"),
        created=proto.create_time,
        error=proto.error.message,
        step_jobs=tuple(last_part(job) for job in jobs if job),
    )
