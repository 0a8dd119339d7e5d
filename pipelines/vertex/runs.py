"""A spec's runs on Vertex AI, for `runs`, `logs` and `cancel`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud import services
from tpuline.cloud.vertex import custom_jobs, logs, pipeline_jobs
from tpuline.cloud.vertex.pipeline_jobs import PipelineJob
from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.results import CANCELLED, RunResult
from tpuline.specs.run import RunSpec
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.workspace import RunFolder, Workspace

_POLL_SECONDS = 10
_STOPPING_SECONDS = 900


class CloudRun(RunFolder):
    def __init__(self, workspace: "CloudOutput", run_id: str, job: PipelineJob | None):
        super().__init__(workspace.root / "runs" / run_id, workspace.store)
        self._workspace, self._vertex, self.job = workspace, workspace.vertex, job
        self.poll_seconds = max(RunFolder.poll_seconds, services.scaled_seconds(_POLL_SECONDS))

    def alive(self) -> bool:
        if self.job and self.job.alive:
            self.job = pipeline_jobs.find(self._vertex, self.id)
        return bool(self.job and self.job.alive)

    def state(self) -> str:
        if self.job and self.job.alive:
            return f"Its state on Vertex AI is {self.job.state.lower()}."
        for step in self.steps().values():
            if step.status in ("failed", "invalid"):
                return f"{step.name}: {step.summary}"
        if self.job is None:
            return "It left no result, and Vertex AI no longer has it."
        message = self.job.error or self.job.state.lower()
        return CANCELLED if self.job.state == "CANCELLED" else f"Vertex AI says: {message}"

    def log_text(self, follow: bool) -> Iterator[str]:
        if (job := pipeline_jobs.find(self._vertex, self.id)) is None:
            raise InvalidInputError(f"Vertex AI no longer has run {self.id} or its log.")
        since, printed = job.created, set()
        while job:
            training_ids = (
                j.id for run in self._run_ids() for j in custom_jobs.of_run(self._vertex, run)
            )
            for line in logs.read(self._vertex, [*job.step_jobs, *training_ids], since):
                if line.id not in printed:
                    printed.add(line.id)
                    yield line.text
                since = max(since, line.time - logs.LATENESS)
            if not (job.alive and follow):
                return
            time.sleep(self.poll_seconds)
            job = pipeline_jobs.find(self._vertex, self.id)

    def stop(self) -> None:
        """Also cancels the training job, in case the step that launched it has died."""
        running = self.alive()
        if running:
            pipeline_jobs.cancel(self._vertex, self.id)
        training = self._cancel_training()
        if not running and not training:
            raise self.not_running()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while self.alive() | self._cancel_training():  # Not `or`: the second must always run.
            if time.monotonic() > deadline:
                raise TpulineError(
                    f"Run {self.id} was told to stop, but is still running. See "
                    f"{pipeline_jobs.console(self._vertex, self.id)}"
                )
            time.sleep(self.poll_seconds)

    def _cancel_training(self) -> bool:
        """Cancel the run's training jobs. Returns true if one is still alive."""
        jobs = [job for run in self._run_ids() for job in custom_jobs.cancel_all(self._vertex, run)]
        return any(job.alive for job in jobs)

    def _run_ids(self) -> list[str]:
        """The ids that its training jobs are labelled with."""
        return [self.id, *(trial.id for trial in self.trials())]

    def final_result(self, spec: RunSpec) -> RunResult:
        """The result of a run that has ended. Vertex AI skips a cancelled run's report step."""
        if result := self.result():
            return result
        from tpuline.components.report import report

        return report(spec.name, self._workspace, self.id, self.state(), spec.notify)


@dataclass(frozen=True)
class CloudOutput(Workspace):
    vertex: VertexContext = field()

    def runs(self) -> list[RunFolder]:
        """The runs that only the bucket still has, then those of Vertex AI, oldest first."""
        jobs = {job.id: job for job in pipeline_jobs.list_all(self.vertex)}
        forgotten = [run.id for run in super().runs() if run.id not in jobs]
        return [CloudRun(self, name, jobs.get(name)) for name in (*forgotten, *jobs)]

    def submitted_run(self, run_id: str) -> CloudRun:
        """A run that was just submitted, which `runs` may not list yet."""
        return CloudRun(self, run_id, pipeline_jobs.find(self.vertex, run_id))


@contextmanager
def cloud_output(vertex: VertexContext) -> Iterator[CloudOutput]:
    with TemporaryDirectory(prefix="tpuline-") as scratch:
        yield CloudOutput(Path(scratch), vertex)
