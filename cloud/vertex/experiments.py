"""Vertex AI Experiments. An experiment and each of its runs are contexts in the metadata store."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from tpuline.cloud.vertex import service
from tpuline.specs.manifests import Metrics
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.digests import key_of

_MAX_ID = 128


class ExperimentRun(NamedTuple):
    id: str
    params: Mapping[str, str | float]
    metrics: Metrics
    failed: bool


def track(vertex: VertexContext, runs: list[ExperimentRun]) -> None:
    """Add `runs` to the spec's experiment, or update them. It is safe to repeat."""
    experiment = f"tpuline-{vertex.id}"
    parent = _put(vertex, experiment, experiment, "Experiment", {"experiment_deleted": False})
    for run in runs:
        name, room = run.id.replace("_", "-"), _MAX_ID - len(experiment) - 1
        name = name if len(name) <= room else f"{name[: room - 17]}-{key_of(name)}"
        metadata = {
            "_params": dict(run.params),
            "_metrics": {key: value for key, value in run.metrics.items() if value is not None},
            "_state": "FAILED" if run.failed else "COMPLETE",
        }
        child = _put(vertex, f"{experiment}-{name}", name, "ExperimentRun", metadata)
        service(vertex, "Metadata").call(
            "add_context_children", experiment, context=parent, child_contexts=[child]
        )


def _put(vertex: VertexContext, id_: str, title: str, schema: str, metadata: dict[str, Any]) -> str:
    """Create or update a context, and return its name."""
    from google.cloud.aiplatform_v1 import Context

    # Vertex AI makes the default store for a project's first pipeline.
    client, store = service(vertex, "Metadata"), f"{vertex.parent}/metadataStores/default"
    context = Context(
        display_name=title,
        schema_title=f"system.{schema}",
        schema_version="0.0.1",
        metadata=metadata,
    )
    request = {"parent": store, "context": context, "context_id": id_}
    stored = client.call("create_context", id_, ignore=HTTPStatus.CONFLICT, **request)
    if stored is None:
        context.name = f"{store}/contexts/{id_}"
        stored = client.call("update_context", id_, context=context)
    return str(stored.name)
