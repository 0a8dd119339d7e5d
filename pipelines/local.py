"""Runs a spec's compiled pipeline on this machine, with kfp.local."""

import contextlib
import datetime
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tpuline.cloud import storage
from tpuline.cloud.workspace import RunFolder, Workspace
from tpuline.specs.events import EVENT, EVENTS_VARIABLE, Event
from tpuline.specs.loading import anchored
from tpuline.specs.results import INTERRUPTED, RunResult
from tpuline.specs.run import RunSpec

_POLL_SECONDS = 0.05
# TensorFlow turns oneDNN on for some x86 processors only, but it is faster on others too.
_CPU_DEFAULTS = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() == "x86_64" else {}


def run_local(spec: RunSpec, on_event: Callable[[Event], None] | None = None) -> RunResult:
    """Run the pipeline to its end. A step's failure is an outcome, not an exception."""
    spec = anchored(spec, Path.cwd())
    workspace = Workspace(Path(spec.output))
    with workspace.exclusive():
        run = _new_run(workspace)
        storage.write_text(run.spec, spec.model_dump_json(indent=2) + "\n")
        try:
            _execute(run, on_event or (lambda event: None))
        except KeyboardInterrupt:
            _result(spec, run, INTERRUPTED)
            raise
        return _result(spec, run)


def _new_run(workspace: Workspace) -> RunFolder:
    while True:
        run = workspace.run(datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S"))
        if not run.path.exists():
            return run
        time.sleep(_POLL_SECONDS)


def _execute(run: RunFolder, on_event: Callable[[Event], None]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="tpuline-") as scratch,
        open(Path(scratch, "events"), "a+b") as events,
        run.log.open("wb") as log,
    ):
        environment = {
            **_CPU_DEFAULTS,
            **os.environ,
            EVENTS_VARIABLE: events.name,
            "KERAS_BACKEND": "tensorflow",
            # A user's own `keras.py` or `tpuline/` in the working folder must not be imported.
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": scratch,  # KFP leaves a folder behind for every step.
        }
        with subprocess.Popen(
            [sys.executable, "-m", "tpuline.pipelines.worker", str(run.path)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        ) as worker:
            try:
                pending, running = b"", True
                while running:
                    time.sleep(_POLL_SECONDS)
                    running = worker.poll() is None
                    *lines, pending = (pending + events.read()).split(b"\n")
                    for line in lines:
                        on_event(EVENT.validate_json(line))
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker.pid, signal.SIGKILL)


def _result(spec: RunSpec, run: RunFolder, cause: str | None = None) -> RunResult:
    if result := run.result():
        return result
    # KFP runs no exit task when it is itself stopped.
    from tpuline.components.report import report

    return report(spec.name, spec.output, run.id, cause)
