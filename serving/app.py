"""The server's routes: a health check, and predictions."""

import asyncio
import logging
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tpuline.serving import row_format
from tpuline.serving.batching import Batcher
from tpuline.serving.row_format import RequestError, Row, Signatures
from tpuline.specs.errors import first_line

MAX_BODY_BYTES = 32 << 20
# The total over all requests that are being received or answered.
MAX_PENDING_BYTES = 512 << 20
BODY_SECONDS = 120


class LoadedModel(NamedTuple):
    task: str
    signatures: Signatures
    batcher: Batcher
    input_errors: tuple[type[Exception], ...]
    """What the model raises when an instance is at fault."""
    version: int | None = None


class PredictionApp:
    """Both routes answer 503 until there is a model."""

    def __init__(self, health_routes: Collection[str], predict_routes: Collection[str]) -> None:
        self.model: LoadedModel | None = None
        self._requests: Counter[Batcher] = Counter()
        self._requests_changed = threading.Condition()
        self._pending_bytes = 0
        # Decoding a large image takes hundreds of megabytes, so only a few are decoded at once.
        self._workers = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "preparing")
        self.asgi = Starlette(
            routes=[
                *(Route(path, self._health, methods=["GET"]) for path in health_routes),
                *(Route(path, self._predict, methods=["POST"]) for path in predict_routes),
            ],
            exception_handlers={RequestError: _on_request_error, HTTPException: _on_unknown_route},
        )

    def switch_to(self, model: LoadedModel) -> None:
        """New requests go to `model`. It returns once the old model has answered its own."""
        with self._requests_changed:
            old, self.model = self.model, model
            if old is None:
                return
            self._requests_changed.wait_for(lambda: not self._requests[old.batcher])
            del self._requests[old.batcher]
        old.batcher.close()

    @contextmanager
    def _model_for_request(self) -> Iterator[LoadedModel]:
        with self._requests_changed:
            model = self._ready_model()
            self._requests[model.batcher] += 1
        try:
            yield model
        finally:
            with self._requests_changed:
                self._requests[model.batcher] -= 1
                self._requests_changed.notify_all()

    def _ready_model(self) -> LoadedModel:
        if self.model is None:
            raise RequestError("The model is loading. Try again.", HTTPStatus.SERVICE_UNAVAILABLE)
        return self.model

    async def _health(self, request: Request) -> Response:
        model = self._ready_model()
        version = {"version": model.version} if model.version else {}
        return JSONResponse({"status": "ok", "task": model.task, **version})

    async def _predict(self, request: Request) -> Response:
        with self._model_for_request() as model:
            return await self._answer(request, model)

    async def _answer(self, request: Request, model: LoadedModel) -> Response:
        body, loop = bytearray(), asyncio.get_running_loop()
        try:
            await self._receive(request, body)
            signature, instances = await loop.run_in_executor(
                self._workers, row_format.parse_request, body, model.signatures
            )
            futures = map(asyncio.wrap_future, model.batcher.submit(signature, instances))
            rows = _require_rows(await asyncio.gather(*futures, return_exceptions=True), model)
            response = await loop.run_in_executor(self._workers, row_format.format_response, rows)
            return Response(response, media_type="application/json")
        finally:
            self._pending_bytes -= len(body)

    async def _receive(self, request: Request, body: bytearray) -> None:
        _check_body_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    _check_body_size(len(body) + len(chunk))
                    if self._pending_bytes + len(chunk) > MAX_PENDING_BYTES:
                        message = "The server is busy with other requests. Try again."
                        raise RequestError(message, HTTPStatus.TOO_MANY_REQUESTS)
                    body += chunk
                    self._pending_bytes += len(chunk)
        except (TimeoutError, ClientDisconnect):
            message = f"The body did not arrive within {BODY_SECONDS} s. Send it again."
            raise RequestError(message, HTTPStatus.REQUEST_TIMEOUT) from None


def _check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise RequestError(
            f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB. Split the request.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )


def _require_rows(results: list[Row | BaseException], model: LoadedModel) -> list[Row]:
    rows = []
    for number, result in enumerate(results):
        if isinstance(result, model.input_errors):
            cause = str(result).strip().split("\n\t [[")[0].rpartition("\n")[2]
            raise RequestError(f"instances[{number}]: the model refuses it ({cause[:300]}).")
        if isinstance(result, BaseException):
            logging.getLogger("tpuline").error("The model failed: %s", first_line(result))
            message = f"instances[{number}]: the model failed. The server's log has the cause."
            raise RequestError(message, HTTPStatus.INTERNAL_SERVER_ERROR)
        rows.append(result)
    return rows


async def _on_request_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestError)
    return JSONResponse({"error": str(error)}, error.status)


async def _on_unknown_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. Use GET /health or POST /predict."
    return JSONResponse({"error": message}, error.status_code, error.headers)
