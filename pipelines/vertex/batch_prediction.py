"""Runs `predict`'s inputs through a batch prediction job, and puts the answers back in order."""

import hashlib
import itertools
import json
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpuline.cloud.services import pause
from tpuline.cloud.vertex import batch_jobs
from tpuline.cloud.vertex.batch_jobs import KEY_FIELD, BatchJob
from tpuline.pipelines.prediction.items import Item
from tpuline.pipelines.prediction.job import BATCH_SIZE, PredictionJob
from tpuline.serving.remote import RemoteRunner, to_json
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.errors import TpulineError, printable
from tpuline.specs.predictions import Prediction
from tpuline.specs.progress import Notice, Notify, Progress, ProgressEvent
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import gcs, transfers, uris

_INSTANCES_A_FILE = 2000
# A request stays under a shared endpoint's limit, since a job's own is not documented.
_REQUEST_BYTES, _MAX_BATCH = 1_500_000, 32
_POLL_SECONDS = 30
_NO_ANSWER = "the job gave no prediction for it"


class BatchPrediction:
    """Making one reads and checks every input, into the folder `scratch`. It starts nothing."""

    def __init__(self, job: PredictionJob, scratch: Path, progress: Progress) -> None:
        self._job, self._scratch, self._progress = job, scratch, progress
        self._answers: list[Any] = []
        self._runner = RemoteRunner(job.saved_model, lambda signature, instances: self._answers)
        self._rows = sqlite3.connect(scratch / "rows.sqlite")
        self._rows.execute("CREATE TABLE rows (n INTEGER PRIMARY KEY, input, id, error, answer)")
        self._digest, self._longest = hashlib.sha256(), 1
        self.instances = 0
        (scratch / "instances").mkdir()
        lines = self._instance_lines()
        for number, first in enumerate(lines):
            with (scratch / f"instances/{number:06}.jsonl").open("w") as file:
                file.write(first)
                file.writelines(itertools.islice(lines, _INSTANCES_A_FILE - 1))

    def close(self) -> None:
        self._rows.close()

    def run(
        self, vertex: VertexContext, version: int, machines: DeploySpec, notify: Notify
    ) -> Iterator[Prediction]:
        """The folder is named by its inputs, so a command that was cut off finds its job again."""
        folder = f"{vertex.home}/predictions/{version}-{self._digest.hexdigest()[:16]}"
        if self.instances:
            job = self._await(
                vertex, self._start(vertex, version, folder, machines), folder, notify
            )
            if job.state not in ("SUCCEEDED", "PARTIALLY_SUCCEEDED"):
                gcs.delete_folder(folder)
                raise TpulineError(
                    f"Batch prediction job {job.id} ended as {job.state.lower()}. "
                    f"{job.error.rstrip('.') or 'It gave no cause'}. See its page in the console."
                )
            self._read_results(job)
        yield from self._predictions()
        gcs.delete_folder(folder)

    def _instance_lines(self) -> Iterator[str]:
        name, items = self._runner.input_name, itertools.chain.from_iterable(self._job.batches())
        for number, item in enumerate(items, 1):
            row = number, *map(printable, (item.input, item.id, item.error))
            self._rows.execute("INSERT INTO rows VALUES (?, ?, ?, ?, NULL)", row)
            self._progress(ProgressEvent("reading", number, self._job.total, self._job.info.unit))
            if not item.error:
                assert isinstance(item.content, bytes)
                line = json.dumps({KEY_FIELD: str(number), name: to_json(name, item.content)})
                self._digest.update(line.encode())
                self._longest, self.instances = max(self._longest, len(line)), self.instances + 1
                yield f"{line}\n"

    def _start(
        self, vertex: VertexContext, version: int, folder: str, machines: DeploySpec
    ) -> BatchJob:
        files = transfers.files_below(self._scratch / "instances")
        transfers.upload_files(files, f"{folder}/instances", self._progress)
        gcs.write_if(f"{folder}/title", f"{vertex.id}-{uuid.uuid4().hex[:12]}".encode(), 0)
        title = gcs.read(f"{folder}/title").decode()
        batch = min(_MAX_BATCH, max(1, _REQUEST_BYTES // self._longest))
        return batch_jobs.start(vertex, title, version, folder, machines, batch)

    def _await(self, vertex: VertexContext, job: BatchJob, folder: str, notify: Notify) -> BatchJob:
        notify(Notice(f"Waiting for {vertex.console(f'batch-predictions/{job.id}')}"))
        try:
            while job.alive:
                done, unit = job.done, self._job.info.unit
                self._progress(ProgressEvent("predicting", done, self.instances, unit))
                pause(_POLL_SECONDS)
                job = batch_jobs.refresh(vertex, job)
        except KeyboardInterrupt:
            batch_jobs.cancel(vertex, job)
            gcs.delete_folder(folder)
            raise KeyboardInterrupt(f"Interrupted, and job {job.id} was cancelled.") from None
        except TpulineError as error:
            raise TpulineError(
                f"{error} Job {job.id} goes on; the same command finds it."
            ) from None
        return job

    def _read_results(self, job: BatchJob) -> None:
        copy = self._scratch / "results.jsonl"
        for blob in gcs.list_below(job.results.rstrip("/")):
            if "stats" in blob.name:  # A count of each kind of error, in plain text.
                continue
            uris.download(f"{job.results.rstrip('/')}/{blob.name}", copy)
            with copy.open("rb") as file:
                for row in (json.loads(line) for line in file if line.startswith(b"{")):
                    if "prediction" in row:
                        column, value = "answer", json.dumps(row["prediction"])
                    else:
                        error = row.get("error")
                        cause = error.get("message") if isinstance(error, dict) else error
                        column, value = "error", f"{_NO_ANSWER} ({str(cause)[:300]})"
                    query = f"UPDATE rows SET {column} = ? WHERE n = ?"
                    self._rows.execute(query, (value, row.get(KEY_FIELD)))

    def _predictions(self) -> Iterator[Prediction]:
        rows = self._rows.execute("SELECT input, id, error, answer FROM rows ORDER BY n")
        while batch := rows.fetchmany(BATCH_SIZE):
            self._answers = [json.loads(answer) for *_, answer in batch if answer]
            items = [
                Item(place, name, error="" if answer else error or _NO_ANSWER)
                for place, name, error, answer in batch
            ]
            yield from self._job.predict(self._runner, items)
