"""Starts and stops the HTTP server, and loads its model."""

import gc
import io
import os
import re
import socket
import tempfile
import threading
from pathlib import Path
from typing import Self

import uvicorn
from PIL import Image

from tpuline.serving.app import LoadedModel, PredictionApp
from tpuline.serving.batching import Batcher
from tpuline.serving.exports import find_saved_model, registry_behind
from tpuline.specs.errors import InvalidInputError, TpulineError, explain, first_line
from tpuline.specs.progress import Notice, Notify, logged
from tpuline.specs.serving import DEFAULT_SIGNATURE, HEALTH_ROUTE, IMAGE_INPUT, PREDICT_ROUTE
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import SAVED_MODEL

DRAIN_SECONDS = 60
_FOLLOW_SECONDS, _RETRY_SECONDS = 0.5, 10
# Longer than the 600 s for which Google's load balancers keep an idle connection.
_IDLE_SECONDS = 620


class Server:
    """A context manager that listens on a port. On exit it finishes the requests in progress.

    The port opens before TensorFlow is imported, since Vertex AI restarts a container whose port
    stays closed for 40 s.
    """

    def __init__(self, host: str, port: int) -> None:
        self._app = PredictionApp(
            {HEALTH_ROUTE, os.environ.get("AIP_HEALTH_ROUTE") or HEALTH_ROUTE},
            {PREDICT_ROUTE, os.environ.get("AIP_PREDICT_ROUTE") or PREDICT_ROUTE},
        )
        listener = _listen(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self._app.asgi,
            lifespan="off",
            log_config=None,
            log_level="warning",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._registry: Registry | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._uvicorn.should_exit = True
        self._stopped.wait()
        if self._app.model:
            self._app.model.batcher.close()

    def load(self, export: str | Path) -> str:
        """Start answering with `export`. Returns its task."""
        self._registry = registry_behind(export)
        if self._registry and (champion := self._registry.champion()):
            return self._load_version(self._registry, champion.number).task
        with tempfile.TemporaryDirectory(prefix="tpuline-") as downloads:
            self._app.switch_to(model := _load(find_saved_model(export, Path(downloads))))
        return model.task

    def wait(self, notify: Notify = logged) -> None:
        """Block until an interrupt. If a spec or its output was loaded, follow its champion."""
        problem = ""
        while not self._stopped.wait(_RETRY_SECONDS if problem else _FOLLOW_SECONDS):
            assert self._app.model
            serving = self._app.model.version
            try:
                if (
                    champion := self._registry and self._registry.champion()
                ) and champion.number != serving:
                    assert self._registry
                    self._load_version(self._registry, champion.number)
                    gc.collect()  # A SavedModel's objects refer to each other.
                    notify(Notice(f"Switched to version {champion.number}."))
                problem = ""
            except (TpulineError, OSError) as error:
                if problem != (problem := explain(error)):
                    notify(Notice(f"Version {serving} goes on serving. {problem}"))
        raise TpulineError("The server stopped by itself. The lines above say why.")

    def _load_version(self, registry: Registry, number: int) -> LoadedModel:
        model = _load(registry.folder(number) / SAVED_MODEL)._replace(version=number)
        self._app.switch_to(model)
        return model

    def _run(self, listener: socket.socket) -> None:
        try:
            with listener:
                self._uvicorn.run([listener])
        finally:
            self._stopped.set()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _load(folder: Path) -> LoadedModel:
    import tensorflow as tf

    from tpuline.serving.runner import SavedModelRunner

    runner = SavedModelRunner(folder)
    # A runtime that lacks an op may load a model and then fail every request, so ask it once.
    Image.new("RGB", (32, 32)).save(image := io.BytesIO(), "JPEG")
    takes_images = IMAGE_INPUT in runner.signatures[DEFAULT_SIGNATURE]
    try:
        runner([image.getvalue() if takes_images else b"a"])
    except tf.errors.OpError as error:
        # A model may refuse the made-up text, as one that parses a row of numbers does.
        refused = isinstance(error, tf.errors.InvalidArgumentError) and not takes_images
        if not refused or re.search("OpKernel|NodeDef", error.message):
            message = f"{folder} loads but does not answer ({first_line(error)}). Upgrade tpuline."
            raise TpulineError(message) from error
    input_errors = (tf.errors.InvalidArgumentError,)
    return LoadedModel(runner.info.task, runner.signatures, Batcher(runner.run), input_errors)
