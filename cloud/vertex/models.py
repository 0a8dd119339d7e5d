"""The Model Registry: one model for a spec, and a version for each promoted export."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tpuline.cloud import container_images
from tpuline.cloud.idempotent_create import create_once
from tpuline.cloud.services import OutcomeUnknownError, RequestRefusedError, pause
from tpuline.cloud.vertex import service
from tpuline.specs import serving
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Evaluation
from tpuline.specs.tasks import task_spec
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.workspace import SAVED_MODEL

EVALUATION_SCHEMA = "gs://google-cloud-aiplatform/schema/modelevaluation/{}_metrics_1.0.0.yaml"
_DEFAULT = "default"
# What tpuline writes as a version's artifact URI and description. Users can edit the description.
_ARTIFACT_URI = re.compile(rf"(gs://\S.*/registry/versions/([^/]+)-[0-9a-f]{{8}})/{SAVED_MODEL}/?")
_DESCRIPTION = re.compile(r"tpuline run (\S+), export (gs://.*)")
_UPLOAD_SECONDS, _POLL_SECONDS = 1200, 10


@dataclass(frozen=True)
class ModelVersion:
    number: int
    is_default: bool
    created: str
    image: str
    export: str
    """The export's address. It, `digest` and `run_id` are empty unless tpuline made the version."""
    digest: str
    run_id: str
    in_use: bool
    """True if it is deployed to an endpoint, or has an alias."""


def versions(vertex: VertexContext) -> dict[int, ModelVersion]:
    try:
        protos = service(vertex, "Model").list_all(
            "list_model_versions", _place(vertex), name=_name(vertex)
        )
    except RequestRefusedError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return {}
        raise
    return {version.number: version for version in map(_version, protos)}


def find(vertex: VertexContext, number: int) -> ModelVersion | None:
    proto = service(vertex, "Model").find("get_model", _place(vertex), name=_name(vertex, number))
    return None if proto is None else _version(proto)


def upload(vertex: VertexContext, export: str, digest: str, run_id: str, after: int = 0) -> int:
    """Return the number of the first version above `after` with `digest`, adding one if needed."""

    def existing() -> int | None:
        numbers = (n for n, version in versions(vertex).items() if version.digest == digest)
        return min((number for number in numbers if number > after), default=None)

    def create() -> int:
        model = {
            "display_name": vertex.id,
            "version_description": f"tpuline run {run_id}, export {export}",
            "artifact_uri": f"{export}/{SAVED_MODEL}",
            "container_spec": _container(vertex),
            "labels": vertex.labels,
            "encryption_spec": vertex.encryption,
        }
        for _ in range(_UPLOAD_SECONDS // _POLL_SECONDS):
            is_first = not versions(vertex)
            target = {"model_id": vertex.id} if is_first else {"parent_model": _name(vertex)}
            try:
                return _upload_and_wait(vertex, {"parent": vertex.parent, "model": model, **target})
            except RequestRefusedError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            pause(_POLL_SECONDS)  # Another run is making the first version, or the next.
        raise TpulineError(f"{_place(vertex)} keeps being changed by others. Run again later.")

    return create_once(
        f"{vertex.home}/claims/model-{digest}-{after}", existing, create, _UPLOAD_SECONDS
    )


def add_evaluation(vertex: VertexContext, number: int, evaluation: Evaluation, run_id: str) -> None:
    converted = task_spec(evaluation.validation.task).vertex_metrics(evaluation.validation)
    if converted is None:
        return
    schema, metrics = converted
    client, name, title = service(vertex, "Model"), _name(vertex, number), "tpuline validation"

    def existing() -> bool | None:
        attached = client.list_all("list_model_evaluations", _place(vertex), parent=name)
        return any(entry.display_name == title for entry in attached) or None

    def create() -> bool:
        validation, test = evaluation.validation, evaluation.test
        metadata = {
            "pipeline_job_id": run_id,
            "metrics": validation.metrics,
            "test_metrics": test.metrics if test else None,
            "evaluated": validation.evaluated,
            "baseline": validation.baseline,
        }
        from google.cloud.aiplatform_v1 import ModelEvaluation

        proto = ModelEvaluation(
            display_name=title,
            metrics_schema_uri=EVALUATION_SCHEMA.format(schema),
            metrics=metrics,
            metadata=metadata,
        )
        client.create(
            "import_model_evaluation", _place(vertex), parent=name, model_evaluation=proto
        )
        return True

    create_once(
        f"{vertex.home}/claims/evaluation-{evaluation.model_digest}-{number}", existing, create
    )


def make_default(vertex: VertexContext, number: int) -> None:
    client, name = service(vertex, "Model"), _name(vertex, number)
    client.call("merge_version_aliases", _place(vertex), name=name, version_aliases=[_DEFAULT])


def delete(vertex: VertexContext, number: int) -> None:
    """Vertex AI refuses this for the default version, and for one that is deployed."""
    client, name = service(vertex, "Model"), _name(vertex, number)
    client.call("delete_model_version", _place(vertex), ignore=HTTPStatus.NOT_FOUND, name=name)


def _container(vertex: VertexContext) -> dict[str, Any]:
    """The serving container's spec. Vertex AI passes its port and routes as AIP_ variables."""
    image = container_images.for_serving(vertex)
    if serving.is_prebuilt(image):
        return {"image_uri": image}
    return {
        "image_uri": image,
        "command": serving.CONTAINER_COMMAND
        if container_images.is_our_server(vertex, image)
        else (),
        "ports": [{"container_port": serving.PORT}],
        "health_route": serving.HEALTH_ROUTE,
        "predict_route": serving.PREDICT_ROUTE,
    }


def _upload_and_wait(vertex: VertexContext, request: dict[str, Any]) -> int:
    client = service(vertex, "Model")
    operation = client.create("upload_model", _place(vertex), **request)
    try:
        for _ in range(_UPLOAD_SECONDS // _POLL_SECONDS):
            if client.with_retries(operation.done, _place(vertex)):
                break
            pause(_POLL_SECONDS)
        else:
            raise TpulineError(f"{_place(vertex)}: the upload timed out.")
    except TpulineError as error:
        raise OutcomeUnknownError(str(error)) from None
    if failure := operation.exception():
        status = int(getattr(failure, "code", None) or HTTPStatus.BAD_REQUEST)
        advice = "Run `tpuline build-images`, and let Vertex AI's service agent read the bucket."
        raise RequestRefusedError(
            f"{_place(vertex)}: the upload failed ({failure}). {advice}", status
        )
    return int(operation.result().model_version_id)


def _name(vertex: VertexContext, number: int | None = None) -> str:
    return f"{vertex.parent}/models/{vertex.id}{f'@{number}' if number else ''}"


def _place(vertex: VertexContext) -> str:
    return f"Model {vertex.id}"


def _version(proto: Any) -> ModelVersion:
    created, description = proto.version_create_time, _DESCRIPTION.match(proto.version_description)
    export = _ARTIFACT_URI.fullmatch(proto.artifact_uri) or (
        description and _ARTIFACT_URI.match(f"{description[2]}/{SAVED_MODEL}")
    )
    return ModelVersion(
        number=int(proto.version_id),
        is_default=_DEFAULT in proto.version_aliases,
        created=created.isoformat(timespec="seconds") if created else "",
        image=proto.container_spec.image_uri,
        export=export[1] if export else "",
        digest=export[2] if export else "",
        run_id=description[1] if description else "unknown" if export else "",
        in_use=bool(proto.deployed_models or proto.version_aliases),
    )
