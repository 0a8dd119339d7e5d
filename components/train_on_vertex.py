"""The train step on Vertex AI: it has a CustomJob train the model, and watches it.

A pipeline's own tasks can get only v2 and v3 TPUs. The launcher reads all its state from Vertex
and the bucket, so it can be killed at any point and start again.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kfp.dsl import Dataset, Input, Model, Output, OutputPath

from tpuline.cloud.services import RequestRefusedError, is_out_of_capacity, is_out_of_quota, pause
from tpuline.cloud.vertex import custom_jobs
from tpuline.cloud.vertex.custom_jobs import CustomJobRequest, TrainingJob
from tpuline.components import job_clock, job_failures
from tpuline.components.context import VertexStepContext, step_context
from tpuline.components.downloads import download_records
from tpuline.components.train import finish_step, job_for, planned_recipe
from tpuline.components.wrapping import component
from tpuline.specs.costs import disk_gb
from tpuline.specs.errors import InterruptError, TpulineError
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.specs.progress import Notice
from tpuline.specs.results import CANCELLED
from tpuline.specs.sections import ModelSpec, TrainSpec
from tpuline.storage.manifests import Stored
from tpuline.trainers.job_spec import (
    JobOutcome,
    RemoteJobSpec,
    TrainJob,
    WorkerStatus,
    find_trained_model,
)
from tpuline.trainers.sigterm import on_sigterm
from tpuline.trainers.weights.model_init import download_model_init

_POLL_SECONDS = 15
# The pause before each new job, after one that lost its machines or never got them.
_RETRY_SECONDS = (120, 600)
# A job with less time than this would spend it all starting up.
_MIN_JOB_SECONDS = 60
_STATE_DESCRIPTIONS = {
    "QUEUED": "is queued: Vertex AI holds a job until there is quota for it",
    "PENDING": "is waiting for its machines",
    "RUNNING": "is running",
}


class _Cancelled(BaseException):
    """Raised by SIGTERM wherever the launcher is, and caught by no client's retries."""


class Launcher:
    """Starts training jobs, one after another, until the model is trained or one fails for good."""

    def __init__(self, step: VertexStepContext, job: TrainJob, resources: Path) -> None:
        self._step, self._vertex, self._job, self._resources = step, step.vertex, job, resources
        self._folder, self._job_files = Path(job.folder), step.run.job_files
        # Vertex AI's list of jobs may lag behind what this process has seen.
        self._jobs: dict[int, TrainingJob] = {}
        self._starting = False
        previous = step.previous_attempt
        self._restarted = bool(previous and previous.summary == CANCELLED)

    def train(self) -> Stored[TrainedModel]:
        with self._cancel_on_sigterm():
            while True:
                for job in custom_jobs.of_model(self._vertex, self._folder.name):
                    self._jobs.setdefault(job.number, job)
                self._write_links()
                last = self._jobs[max(self._jobs)] if self._jobs else None
                trained = find_trained_model(self._step.store, self._folder)
                own_jobs = self._own_jobs()
                if last and last.alive and (last in own_jobs or not trained):
                    self._watch(last)
                elif trained:
                    return Stored(self._folder, trained, reused=not own_jobs)
                else:
                    self._start(last.number + 1 if last else 1)

    def _own_jobs(self) -> list[TrainingJob]:
        jobs = (self._jobs[number] for number in sorted(self._jobs))
        return [job for job in jobs if job.belongs_to(self._step.run.id)]

    def _start(self, number: int) -> None:
        vertex, own_jobs = self._vertex, self._own_jobs()
        times = [job_clock.time_of(self._step.run, job) for job in own_jobs]
        seconds_left = vertex.timeout_seconds - math.ceil(sum(spent.running for spent in times))
        if own_jobs:
            failure = job_failures.diagnose(
                vertex, own_jobs[-1], times, self._outcomes(own_jobs[-1]), self._restarted
            )
            self._restarted = False
            if not failure.retry_reason or len(own_jobs) > len(_RETRY_SECONDS):
                raise failure.error
            if seconds_left >= _MIN_JOB_SECONDS:
                self._notify(
                    f"Job {own_jobs[-1].id} {failure.retry_reason}. A new job will resume it."
                )
                pause(_RETRY_SECONDS[len(own_jobs) - 1])
        if seconds_left < _MIN_JOB_SECONDS:
            raise job_failures.out_of_time(vertex)
        store = self._step.store
        store.write(self._job_files, RemoteJobSpec(site=vertex, job=self._job), "order.json")
        shards = store.read(Path(self._job.records), Records).shards
        disk = disk_gb(sum(shard.size for shard in shards) // vertex.machine.hosts)
        spec_uri = store.address(self._job_files / "order.json")
        self._starting = True
        try:
            request = CustomJobRequest(
                self._step.run.id, self._folder.name, number, spec_uri, seconds_left, disk
            )
            self._jobs[number] = custom_jobs.start(vertex, request)
        except RequestRefusedError as error:
            if is_out_of_quota(error.cause):
                raise job_failures.out_of_quota(vertex, error.cause) from None
            if is_out_of_capacity(error.cause):
                raise job_failures.out_of_capacity(vertex, error.cause) from None
            raise
        self._starting = False

    def _watch(self, job: TrainingJob) -> None:
        is_own = job.belongs_to(self._step.run.id)
        if not is_own:
            self._notify(f"Run {job.run} is training the same model, so this run waits for it.")
        self._notify(f"Job {job.id}: {custom_jobs.console(self._vertex, job)}")
        while True:
            if job.state in _STATE_DESCRIPTIONS:
                self._notify(f"Job {job.id} {_STATE_DESCRIPTIONS[job.state]}.")
            if is_own:
                self._relay(job)
                self._enforce_time_limits(job)
            if not job.alive:
                return
            pause(_POLL_SECONDS)
            job = self._jobs[job.number] = custom_jobs.refresh(self._vertex, job)

    def _enforce_time_limits(self, job: TrainingJob) -> None:
        """Cancel a job that runs or waits too long. A restart may reset its own timeout."""
        run = self._step.run
        spent = job_clock.observe(run, job)
        # Lazy, so that the bucket is read for them only while this job waits.
        earlier = (job_clock.time_of(run, j).waiting for j in self._own_jobs() if j.id != job.id)
        gave_up = job.waiting and sum(earlier) + spent.waiting > job_failures.MAX_WAIT_SECONDS
        if job.alive and (gave_up or spent.running > job.timeout):
            custom_jobs.cancel(self._vertex, job)

    def _status(self, job: TrainingJob, host: int) -> WorkerStatus | None:
        name = WorkerStatus.file_name(job.number, host)
        return self._step.store.find(self._job_files, WorkerStatus, name)

    def _relay(self, job: TrainingJob) -> None:
        with suppress(TpulineError):
            if status := self._status(job, 0):
                for text in status.notices:
                    self._notify(text)
                if status.tick:
                    self._step.progress(status.tick)

    def _outcomes(self, job: TrainingJob) -> dict[int, JobOutcome | None]:
        """The outcome on each host that started. It is None if the host died without reporting."""
        statuses = {host: self._status(job, host) for host in range(self._vertex.machine.hosts)}
        return {host: status.ending for host, status in statuses.items() if status}

    def _write_links(self) -> None:
        """List the run's jobs in the `gcp_resources` output, so that the console links to them."""
        api = f"https://{self._vertex.region}-aiplatform.googleapis.com/v1"
        jobs = [
            {"resourceType": "CustomJob", "resourceUri": f"{api}/{j.name}"}
            for j in self._own_jobs()
        ]
        self._resources.write_text(json.dumps({"resources": jobs}))

    def _notify(self, text: str) -> None:
        self._step.notify(Notice(text))

    @contextmanager
    def _cancel_on_sigterm(self) -> Iterator[None]:
        """Cancelling a pipeline does not reach a job that one of its steps started."""
        interrupted = False

        def interrupt() -> None:
            nonlocal interrupted
            if not interrupted:
                interrupted = True
                raise _Cancelled

        with on_sigterm(interrupt):
            try:
                yield
            except _Cancelled:
                for job in self._own_jobs():
                    if job.alive:
                        custom_jobs.cancel(self._vertex, job)
                for _ in range(5 if self._starting else 0):  # A request may be on its way.
                    custom_jobs.cancel_all(self._vertex, self._step.run.id)
                    pause(3)
                raise InterruptError(CANCELLED) from None


def run_task(
    model: str,
    training: str,
    output: str,
    run_id: str,
    records: Dataset,
    trained: Model,
    resources: str,
    planned: bool,
) -> None:
    with step_context("train", output, run_id) as step:
        if not isinstance(step, VertexStepContext):
            raise TpulineError("This step needs Vertex AI. Use tpuline.components.train instead.")
        model_spec = ModelSpec.model_validate_json(model)
        train_spec = TrainSpec.model_validate_json(training)
        download_model_init(model_spec, step.store)
        folder, recipe = (
            download_records(step.store, step.folder(records), step.progress),
            planned_recipe(step, planned),
        )
        job = job_for(folder, model_spec, train_spec, step.workspace, recipe)
        finish_step(step, Launcher(step, job, Path(resources)).train(), trained)


@component
def train_op(
    model: str,
    training: str,
    output: str,
    run_id: str,
    records: Input[Dataset],
    trained: Output[Model],
    gcp_resources: OutputPath(str),  # type: ignore[valid-type]
    planned: bool = False,
) -> None:
    """Train the model in a CustomJob, from its newest checkpoint if there is one."""
    from tpuline.components.train_on_vertex import run_task

    run_task(model, training, output, run_id, records, trained, gcp_resources, planned)
