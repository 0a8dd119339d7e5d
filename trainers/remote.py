"""The entry point of a training job on Vertex AI. It starts in an empty folder, on every host.

Its arguments are the address of a `RemoteJobSpec` and the job's number.
"""

import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.release import release, require_release
from tpuline.cloud.services import scaled_seconds
from tpuline.records.integrity import require_intact
from tpuline.specs.errors import TpulineError, printable
from tpuline.specs.events import Event, Reporter
from tpuline.specs.manifests import Records
from tpuline.specs.progress import Notice, ProgressEvent
from tpuline.storage import gcs, uris
from tpuline.storage.manifests import MANIFEST, parse_manifest
from tpuline.storage.workspace import INDEX_FILE, SCRATCH, Workspace
from tpuline.trainers.engines.hardware import require_hardware
from tpuline.trainers.job_process import launch
from tpuline.trainers.job_spec import JobOutcome, RemoteJobSpec, WorkerStatus, find_trained_model
from tpuline.trainers.pod import find_cluster
from tpuline.trainers.weights.model_init import download_model_init

_PROGRESS_SECONDS = 20
# Vertex AI starts a job again, up to three times, after 134 (SIGABRT) or 139 (SIGSEGV), and
# restarts a spot job that it preempted. Any other status is final.
_EXIT_STATUSES = {"done": 0, "failed": 1, "invalid": 2, "interrupted": 128 + signal.SIGTERM}


class _StatusFile:
    """Where this host tells the train step how the job is doing. A failed write is ignored."""

    def __init__(self, spec_uri: str, number: int) -> None:
        self.host = 0
        self._folder, self._number = spec_uri.rpartition("/")[0], number
        self._status = WorkerStatus()

    def deliver(self, event: Event) -> None:
        if isinstance(event, Notice):
            print(text := printable(event.text), flush=True)
            if self.host == 0:
                self.update(notices=(*self._status.notices, text))
        elif isinstance(event, ProgressEvent) and self.host == 0:
            print(f"{event.activity} {event.done:,}/{event.total:,} {event.note}", flush=True)
            self.update(tick=event)

    def update(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)
        with suppress(TpulineError):
            uri = f"{self._folder}/{WorkerStatus.file_name(self._number, self.host)}"
            uris.write(uri, self._status.model_dump_json().encode())


def run_remote_job(address: str, number: int) -> int:
    """Run the job whose spec is at `address`. Returns the exit status."""
    status_file = _StatusFile(address, number)
    try:
        content = gcs.read(address)
        require_release(json.loads(content)["site"]["release"])
        _train(parse_manifest(content, RemoteJobSpec, address), status_file)
        outcome = JobOutcome(kind="done")
    except Exception as error:
        outcome = JobOutcome.of(error)
        print(outcome.cause, file=sys.stderr)
        if not isinstance(error, TpulineError):
            traceback.print_exc()
    status_file.update(ending=outcome)
    return 128 + outcome.signal if outcome.signal else _EXIT_STATUSES[outcome.kind]


def _train(spec: RemoteJobSpec, status_file: _StatusFile) -> None:
    store, job, hosts = Workspace(SCRATCH, spec.site).store, spec.job, spec.site.machine.hosts
    folder, records = Path(job.folder), Path(job.records)
    report = Reporter(status_file.deliver, scaled_seconds(_PROGRESS_SECONDS))
    if find_trained_model(store, folder):
        return  # The job was restarted just as it finished.
    if hosts > 1:
        cluster = find_cluster(hosts)
        status_file.host = cluster.host
        job = job.model_copy(
            update={"training": job.training.model_copy(update={"cluster": cluster})}
        )
    status_file.update()  # Marks this host as started, and clears an earlier attempt's outcome.
    require_hardware(job.training)
    download_model_init(job.model, store)

    data = store.read(records, Records)
    training_shards = [shard for shard in data.shards if shard.split == "train"]
    # Every host evaluates the whole validation split.
    shared = [shard for shard in data.shards if shard.split in ("validation", "asset")]
    needed = (*training_shards[status_file.host :: hosts], *shared)
    store.download(records, {MANIFEST, INDEX_FILE, *(shard.name for shard in needed)}, report)
    try:
        require_intact(records, data.model_copy(update={"shards": needed}))
    except TpulineError as error:
        raise TpulineError(str(error).replace(str(records), store.address(records))) from None

    folder.mkdir(parents=True, exist_ok=True)
    launch(job, report, report)
    if status_file.host == 0:
        store.upload(folder)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        print(f"tpuline {release()}. Arguments: the job spec's address, and the job's number.")
        sys.exit(0 if sys.argv[1:] in ([], ["--help"]) else 2)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    status = run_remote_job(sys.argv[1], int(sys.argv[2]))
    sys.stdout.flush()
    os._exit(status)  # An orderly end would wait for a stalled input.
