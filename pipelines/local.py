"""Runs a spec's compiled pipeline on this machine, with kfp.local."""

import contextlib
import datetime
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tpuline.pipelines.smoke_test import ON_THE_CPU, prepare_smoke_test
from tpuline.specs.errors import INTERRUPTED, InvalidInputError
from tpuline.specs.events import EVENT, EVENTS_VARIABLE, Event
from tpuline.specs.loader import anchored
from tpuline.specs.results import SAVING_SECONDS, RunResult
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import SearchSpace
from tpuline.storage.atomic import write_text
from tpuline.storage.workspace import RunFolder, Workspace

_POLL_SECONDS = 0.05


class RunInterrupt(KeyboardInterrupt):
    def __init__(self, result: RunResult) -> None:
        super().__init__(result.reason)
        self.result = result


def run_local(
    spec: RunSpec,
    on_event: Callable[[Event], None] | None = None,
    *,
    smoke: bool = False,
    promote: bool = True,
    search: SearchSpace | None = None,
    on_start: Callable[[str], None] | None = None,
) -> RunResult:
    """Run the pipeline to its end. A step's failure is an outcome, not an exception.

    With `smoke` it is a smoke test, and without `promote` it registers nothing. With a `search`
    it runs that search's trials. `on_start` gets the run's id as soon as there is one.
    """
    spec, on_event = anchored(spec, Path.cwd()), on_event or (lambda event: None)
    if spec.assists and not smoke:
        raise InvalidInputError(
            "train.cluster.host: only host 0 runs the pipeline. Use `tpuline run`."
        )
    with Workspace(Path(spec.output)).exclusive():
        spec = prepare_smoke_test(spec, on_event) if smoke else spec
        run = _new_run(Workspace(Path(spec.output)))
        with run.running():
            write_text(run.spec, spec.model_dump_json(indent=2) + "\n")
            if search:
                # One process holds a whole TPU.
                one_by_one = {"parallel": 1} if spec.train.tpu else {}
                write_text(run.search_space, search.model_copy(update=one_by_one).model_dump_json())
            run.log.touch()
            try:
                if on_start:
                    on_start(run.id)
                _execute(run, smoke, promote, on_event)
            except KeyboardInterrupt:
                raise RunInterrupt(_result(spec, run, INTERRUPTED)) from None
            return _result(spec, run)


def _new_run(workspace: Workspace) -> RunFolder:
    while True:
        run = workspace.run(datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S"))
        if not run.path.exists():
            return run
        time.sleep(_POLL_SECONDS)


def _execute(run: RunFolder, smoke: bool, promote: bool, on_event: Callable[[Event], None]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="tpuline-") as scratch,
        open(Path(scratch, "events"), "a+b") as events,
        run.log.open("wb") as log,
    ):
        environment = {
            **os.environ,
            **(ON_THE_CPU if smoke else {}),
            EVENTS_VARIABLE: events.name,
            "KERAS_BACKEND": "tensorflow",
            # A user's own `keras.py` or `tpuline/` in the working folder must not be imported.
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            **({"TF_FORCE_GPU_ALLOW_GROWTH": "true"} if run.search_space.exists() else {}),
            "TMPDIR": scratch,  # KFP leaves a folder behind for every step.
        }
        options = [name for name, on in (("smoke", smoke), ("promote", promote)) if on]
        with subprocess.Popen(
            [sys.executable, "-m", "tpuline.pipelines.kfp_runner", str(run.path), *options],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        ) as worker:
            try:
                partial_line, running = b"", True
                while running:
                    time.sleep(_POLL_SECONDS)
                    running = worker.poll() is None
                    *lines, partial_line = (partial_line + events.read()).split(b"\n")
                    for line in lines:
                        on_event(EVENT.validate_json(line))
                    if running and run.cancellation.exists():
                        raise KeyboardInterrupt
            finally:
                try:
                    _let_training_save(run, worker.pid)
                finally:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(worker.pid, signal.SIGKILL)


def _let_training_save(run: RunFolder, process_group: int) -> None:
    """Tell running train steps to stop, and wait for them to save. A second Ctrl-C ends that."""

    def trainer_pids() -> Iterator[int]:
        for folder in (run, *run.trials()):
            record = folder.step("train")
            pid = record.process if record and record.status == "running" else None
            with contextlib.suppress(ProcessLookupError):
                if pid and os.getpgid(pid) == process_group:
                    yield pid

    told: set[int] = set()
    deadline = time.monotonic() + SAVING_SECONDS
    for pid in trainer_pids():
        told.add(pid)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    while told & set(trainer_pids()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _result(spec: RunSpec, run: RunFolder, cause: str | None = None) -> RunResult:
    if result := run.result():
        return result
    # KFP runs no exit task when it is itself stopped.
    from tpuline.components.report import report

    return report(spec.name, spec.output, run.id, cause, spec.notify)
