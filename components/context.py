"""The context that each step gets. All that differs between here and Vertex AI is behind it.

A step records its own start, progress and end, because KFP names the task that failed but not why.
"""

import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kfp.dsl import Artifact

from tpuline import __version__
from tpuline.cloud.release import require_release
from tpuline.cloud.services import scaled_seconds
from tpuline.cloud.vertex import custom_jobs, pipeline_jobs
from tpuline.cloud.vertex.registry import open_registry
from tpuline.components import job_clock
from tpuline.components.trials import trial_notice
from tpuline.components.wrapping import decode_output, decode_run_id
from tpuline.specs.addresses import in_bucket
from tpuline.specs.costs import CostRange, hourly, spent
from tpuline.specs.errors import (
    Finding,
    InterruptError,
    InvalidInputError,
    TpulineError,
    explain,
    printable,
)
from tpuline.specs.events import EVENT, EVENTS_VARIABLE, Event, Reporter
from tpuline.specs.hardware_checks import require_compatible
from tpuline.specs.progress import Notice, ProgressEvent
from tpuline.specs.results import RunResult, StepRecord, StepStatus, format_duration
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import TrainSpec
from tpuline.specs.trials import TRIAL_ID
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import gcs
from tpuline.storage.registry import Registry
from tpuline.storage.stores import GcsStore
from tpuline.storage.workspace import Workspace
from tpuline.trainers.cpu_kernels import choose_cpu_kernels
from tpuline.trainers.engines.hardware import require_hardware

_STREAM_SECONDS, _FILE_SECONDS = 0.1, 1
# Cloud Storage takes one write a second to an object.
_BUCKET_SECONDS = 10


class StepContext:
    """A step of a run on this machine. `VertexStepContext` overrides what differs on Vertex AI."""

    def __init__(self, name: str, workspace: Workspace, run_id: str) -> None:
        self.workspace, self.store, self.vertex = workspace, workspace.store, workspace.vertex
        self.run = workspace.run(run_id)
        self._name, self._started = name, time.time()
        self._notices: list[str] = []
        self._reporters = [
            Reporter(self._write_progress, _FILE_SECONDS),
            Reporter(self._write_to_stream, _STREAM_SECONDS, keep_final=True),
        ]

    @property
    def project(self) -> str | None:
        """The Google Cloud project that holds the run's secrets."""
        return None

    @property
    def console(self) -> str | None:
        """The run's page in the Google Cloud console."""
        return None

    @property
    def is_trial(self) -> bool:
        return bool(TRIAL_ID.fullmatch(self.run.id))

    def start(self) -> None:
        self.record("running", "")

    def folder(self, artifact: Artifact) -> Path:
        """The local folder of an input. Its files are there once they have been downloaded."""
        return Path(artifact.path)

    def registry(self) -> Registry:
        return open_registry(self.workspace)

    def progress(self, event: Event) -> None:
        for reporter in self._reporters:
            reporter(event)

    def notify(self, notice: Notice) -> None:
        self._notices.append(text := printable(notice.text))
        self.progress(Notice(text))
        self.record("running", "")

    def record(self, status: StepStatus, summary: str, findings: Sequence[Finding] = ()) -> None:
        record = StepRecord(
            name=self._name,
            status=status,
            started=self._started,
            seconds=round(time.time() - self._started, 2),
            summary=summary,
            notices=tuple(self._notices),
            findings=tuple(findings),
            process=os.getpid(),
        )
        self.run.write_step(record)
        self.progress(record)

    def _write_progress(self, event: Event) -> None:
        with suppress(OSError, TpulineError):  # Progress is not worth failing a step for.
            if isinstance(event, ProgressEvent):
                self.run.write_progress(event)
            elif isinstance(event, StepRecord) and event.status != "running":
                self.run.write_progress(None)

    def _write_to_stream(self, event: Event) -> None:
        """Of a trial, the terminal shows only the progress and the end."""
        shown: Event | None = event
        if self.is_trial and not isinstance(event, ProgressEvent):
            shown = trial_notice(self.run, event) if isinstance(event, StepRecord) else None
        if shown and (path := os.environ.get(EVENTS_VARIABLE)):
            with open(path, "ab") as file:
                file.write(EVENT.dump_json(shown) + b"\n")

    def check_release(self) -> None:
        """Raise if another build of tpuline compiled the pipeline."""

    def check_machine(self, spec: RunSpec) -> None:
        """Raise if training will happen on this machine, and it lacks what the spec asks for."""
        if spec.train.tpu == "local" and spec.hosts > 1 and not spec.train.cluster:
            raise InvalidInputError(  # One host alone would wait for the others forever.
                f"train.cluster: cloud.accelerator has {spec.hosts} hosts. Run the spec on each of "
                "them, with train.cluster."
            )
        require_hardware(spec.train)

    def check_accelerator(
        self, train: TrainSpec, batch_size: int, shards: Callable[[], int]
    ) -> None:
        """Raise if the run will rent a TPU that the batches or the shards do not fit."""

    def on_register_refused(self, error: TpulineError) -> None:
        """Local runs take turns, so only a person can have changed the champion. Tell them."""
        raise error

    def runner_error(self, message: str | None) -> str | None:
        """The runner's own message about a failed step, if it is worth showing."""
        return None

    def end_jobs(self) -> dict[str, float]:
        """Cancel the run's training jobs. Returns how many seconds each ran, by its id."""
        return {}

    def cost(self, jobs: Mapping[str, float], steps: Mapping[str, float]) -> CostRange | None:
        """The estimated cost of the jobs and the steps, which are given with their seconds."""
        return None

    def describe_cost(self, result: RunResult, jobs: Mapping[str, float]) -> list[str]:
        duration = format_duration(result.seconds)
        return [f"The run rented nothing: it used the machine that started it, for {duration}."]

    def lineage(self, result: RunResult, jobs: Mapping[str, float]) -> dict[str, object]:
        """The report's rows about the software that ran."""
        return {"tpuline": __version__}

    def attach_report(self, page: Artifact) -> None:
        """Make the run's report the content of the output `page`."""
        page.uri = self.store.address(self.run.report)


class VertexStepContext(StepContext):
    """A step on Vertex AI. It may be restarted, and other runs may overlap with its own."""

    vertex: VertexContext
    store: GcsStore
    previous_attempt: StepRecord | None = None

    def __init__(self, name: str, workspace: Workspace, run_id: str) -> None:
        super().__init__(name, workspace, run_id)
        self._reporters = [Reporter(self._write_and_log, scaled_seconds(_BUCKET_SECONDS))]

    @property
    def project(self) -> str:
        return self.vertex.project

    @property
    def console(self) -> str:
        return pipeline_jobs.console(self.vertex, self.run.id)

    def start(self) -> None:
        if previous := self.run.step(self._name):
            if previous.status == "invalid":  # Trying again would not fix the input.
                raise InvalidInputError(previous.summary)
            self.previous_attempt = previous
            self._started, self._notices = previous.started, list(previous.notices)
        super().start()

    def folder(self, artifact: Artifact) -> Path:
        return self.store.local_path(artifact.uri)

    def notify(self, notice: Notice) -> None:
        if printable(notice.text) not in self._notices:  # Polling and restarts repeat notices.
            super().notify(notice)

    def _write_and_log(self, event: Event) -> None:
        if isinstance(event, Notice):
            print(f"{self._name}: {event.text}", flush=True)
        elif isinstance(event, StepRecord) and event.status != "running":
            print(f"{self._name}: {event.status}: {event.summary}", flush=True)
        self._write_progress(event)

    def check_release(self) -> None:
        require_release(self.vertex.release)

    def check_machine(self, spec: RunSpec) -> None:
        pass

    def check_accelerator(
        self, train: TrainSpec, batch_size: int, shards: Callable[[], int]
    ) -> None:
        if tpu := self.vertex.cloud.slice:  # The data may have changed since `plan`.
            require_compatible(tpu, train, batch_size, shards())

    def on_register_refused(self, error: TpulineError) -> None:
        """Carry on: failing would leave an overlapping run's model in place even if it is worse."""

    def runner_error(self, message: str | None) -> str | None:
        return message and f"Vertex AI says: {message}"

    def end_jobs(self) -> dict[str, float]:
        seconds = {}
        for run in (self.run, *self.run.trials()):
            if run.step("train"):  # If it was killed for good, it has left its job running.
                with suppress(TpulineError):
                    for job in custom_jobs.cancel_all(self.vertex, run.id):
                        seconds[job.id] = job_clock.time_of(run, job).running
        return seconds

    def cost(self, jobs: Mapping[str, float], steps: Mapping[str, float]) -> CostRange:
        return spent(self.vertex.cloud, sum(jobs.values()), steps, self.vertex.step_cores)

    def describe_cost(self, result: RunResult, jobs: Mapping[str, float]) -> list[str]:
        machine = f"{'spot ' if self.vertex.cloud.spot else ''}{self.vertex.machine.name}"
        price = hourly(self.vertex.cloud) or "an unknown price"
        details = [
            f"Job {job}: {format_duration(seconds)} on {machine}, at {price} an hour."
            for job, seconds in jobs.items()
        ]
        total = f"{result.cost_usd} for the machines, as an estimate."
        return [
            f"{total} Start-up, disks and storage come on top.",
            *(details or ["No accelerator was rented."]),
        ]

    def lineage(self, result: RunResult, jobs: Mapping[str, float]) -> dict[str, object]:
        model = f"{self.vertex.parent}/models/{self.vertex.id}@{result.version}"
        return {
            "Vertex AI model": result.version and model,
            "Image of the steps": self.vertex.cloud.images.steps,
            "Training image": jobs and self.vertex.cloud.images.train,
            "tpuline": self.vertex.release,
        }

    def attach_report(self, page: Artifact) -> None:
        if in_bucket(page.uri):  # The console shows the object at this address.
            gcs.upload(self.run.report, page.uri)
        else:
            super().attach_report(page)


def context_for(name: str, workspace: Workspace, run_id: str) -> StepContext:
    """The context of the step `name`. It reads and records nothing yet."""
    return (VertexStepContext if workspace.vertex else StepContext)(name, workspace, run_id)


@contextmanager
def step_context(name: str, output: str, run_id: str) -> Iterator[StepContext]:
    """Start a step from its component's arguments, and record the cause if the block fails."""
    choose_cpu_kernels()
    step = context_for(name, decode_output(output), decode_run_id(run_id))
    step.start()
    try:
        step.check_release()
        yield step
    except Exception as error:
        if isinstance(error, InvalidInputError):
            step.record("invalid", explain(error), error.findings)
        else:
            step.record("failed", explain(error))
        # A trial's failure is a result. If its task failed, the runner might end the search.
        if not step.is_trial or isinstance(error, InterruptError):
            raise
        traceback.print_exc()
