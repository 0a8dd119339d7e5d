"""Asks a new deployment about validation examples, and holds it to the evaluation's answers."""

import json
import math
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import numpy as np

from tpuline.cloud.services import OutcomeUnknownError, RequestRefusedError, pause
from tpuline.cloud.vertex import endpoints
from tpuline.cloud.vertex.endpoints import Endpoint
from tpuline.components.downloads import download_records
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Evaluation, Records
from tpuline.specs.progress import Progress
from tpuline.specs.serving import DEFAULT_SIGNATURE
from tpuline.storage.manifests import read_manifest
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import (
    EVALUATION_FILE,
    GRAPH_FILE,
    SAMPLE_FILE,
    SAVED_MODEL,
    SERVING_FILE,
    Workspace,
)
from tpuline.trainers.tasks import ExportMismatchError, ExportPredictor, task_model

# An endpoint takes 10 MB each way, and the masks of one image are about 1 MB.
_MAX_INSTANCES, _MAX_BYTES = 4, 8_000_000
# The chance that the traffic split sends no try of a request to a working deployment.
_BAD_LUCK = 1e-6
# A new endpoint's address may take minutes to be known.
_MIN_TRIES, _FAILURE_SECONDS = 100, 2


class CanaryCheck:
    """Making one downloads the examples, so a lack of them shows before the endpoint changes."""

    def __init__(
        self, workspace: Workspace, registry: Registry, number: int, progress: Progress
    ) -> None:
        model = (f"{SAVED_MODEL}/{name}" for name in (GRAPH_FILE, SERVING_FILE))
        export = registry.download(number, {EVALUATION_FILE, SAMPLE_FILE, *model})
        store, sample = workspace.store, export / SAMPLE_FILE
        if not sample.exists():  # The exports of the first release leave it in their run.
            evaluation = workspace.run(registry.version(number).run_id).evaluation
            sample = store.download(evaluation, {SAMPLE_FILE}) / SAMPLE_FILE
        folder = workspace.records(read_manifest(export, Evaluation, EVALUATION_FILE).records_key)
        if not (sample.exists() and store.find(folder, Records)):
            lost = store.address(folder if sample.exists() else sample)
            raise TpulineError(f"{lost} is gone, so its answers could not be checked.")
        self._records = download_records(store, folder, progress, "validation")
        self._expected, self._saved_model = np.load(sample), export / SAVED_MODEL
        self._progress = progress

    def run(self, endpoint: Endpoint, deployment_id: str) -> int:
        """Raise unless the deployment answers as evaluated. Returns how many examples it got."""
        from tpuline.serving.remote import RemoteRunner

        def ask(signature: str, instances: list[dict[str, Any]]) -> list[Any]:
            named = {"parameters": {"signature_name": signature}}
            extra = {} if signature == DEFAULT_SIGNATURE else named
            bodies = ({"instances": part, **extra} for part in _requests(instances))
            return [row for body in bodies for row in _ask(endpoint, deployment_id, body)]

        runner, data = RemoteRunner(self._saved_model, ask), read_manifest(self._records, Records)
        predictor = ExportPredictor(runner, runner.info.classes)
        try:
            task_model(data.task).check_export(
                predictor, self._expected, self._records, data, self._progress
            )
        except ExportMismatchError as error:
            raise TpulineError(f"It disagrees with its evaluation on {error.where}.") from None
        return len(self._expected)


def _requests(instances: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    part: list[dict[str, Any]] = []
    for instance in instances:
        if part and (len(part) == _MAX_INSTANCES or len(json.dumps([part, instance])) > _MAX_BYTES):
            yield part
            part = []
        part.append(instance)
    yield part


def _ask(endpoint: Endpoint, deployment_id: str, body: dict[str, Any]) -> list[Any]:
    """Repeat the request until the deployment answers it. No request can be aimed at one.

    An error does not say which deployment it came from, and the old one may be the broken one.
    """
    share = next(entry.traffic for entry in endpoint.deployments if entry.id == deployment_id)
    tries = math.log(_BAD_LUCK) / math.log(1 - share / 100) if 0 < share < 100 else 0
    last_error = ""
    for _ in range(count := max(_MIN_TRIES, math.ceil(tries))):
        try:
            answered_by, predictions = endpoints.predict(endpoint, body)
            if answered_by == deployment_id:
                return predictions
        except (OutcomeUnknownError, RequestRefusedError) as error:
            if getattr(error, "status", 0) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            last_error = f" The last error: {error.cause[:300].rstrip('.')}."
            pause(_FAILURE_SECONDS)
    raise TpulineError(f"It answered none of {count:,} tries of a request.{last_error}")
