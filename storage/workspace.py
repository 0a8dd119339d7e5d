"""The layout of a spec's `output` folder."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.events import ProgressFile
from tpuline.specs.manifests import Verdict
from tpuline.specs.progress import ProgressEvent
from tpuline.specs.results import SAVING_SECONDS, STEPS, RunPlan, RunResult, StepRecord
from tpuline.specs.trials import TRIAL_ID
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import uris
from tpuline.storage.stores import GcsStore, LocalStore, Store

# Inside an export, and so inside each version of the registry.
SAVED_MODEL = "saved_model"
KERAS_FILE = "model.keras"
EVALUATION_FILE = "evaluation.json"
TRAINING_FILE = "training.json"
# In an evaluation and in its export: how the model did on each validation example.
RESULTS_FILE = "results.npz"
# In both, too: the model's outputs for the first validation examples, which an export, its other
# formats and its deployments must match.
SAMPLE_FILE = "sample.npy"
# In a folder of records, and in each export that was trained on them.
INDEX_FILE = "examples.parquet"
# Beside a model that started from another of ours, and in its export: what those were trained on.
ANCESTORS_FILE = "ancestors.parquet"
# Beside a model and its checkpoints.
LOGS = "logs"
# Inside the SavedModel, in the folder that TensorFlow leaves to other programs.
SERVING_FILE = "assets.extra/tpuline.json"
GRAPH_FILE = "saved_model.pb"
# In a run's evaluation folder. Its inventory folder has a gallery too.
MISTAKES_FILE = "mistakes.csv"
GALLERY_FILE = "gallery.json"
# Beside a model with a frozen backbone. The folder has a gallery of the suspects too.
SUSPECTS_FILE = "suspect_labels.csv"
# Where a step or a job in the cloud keeps its part of the output, in its working folder.
SCRATCH = Path("scratch")
# In a bucket: weights and code, each in a folder that is named after its content.
INPUTS = "inputs"
SEARCHES = "searches"
_PROGRESS_FILE = "progress.json"
_LOCAL_STORE = LocalStore()


def is_locked(path: Path) -> bool:
    """True if a process holds the lock file at `path`."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class RunFolder:
    """The files of one run."""

    poll_seconds = 0.2

    def __init__(self, path: Path, store: Store = _LOCAL_STORE) -> None:
        self.path = path
        self.store = store
        self.id = path.name
        self.inventory = path / "inventory"
        self.evaluation = path / "evaluation"
        self.export = path / "export"
        self.verdict = path / "verdict"
        self.job_files = path / "job"
        self.report = path / "report.html"
        self.log = path / "run.log"
        self.spec = path / "spec.json"
        self.search_space = path / "search.json"
        self.cancellation = path / "cancel"
        self._lock = path / ".lock"

    def running(self) -> AbstractContextManager[object]:
        """A lock that marks the run as `alive` while it is held."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self._lock)

    def alive(self) -> bool:
        return is_locked(self._lock)

    def state(self) -> str:
        """Describe a run that has no running step and no result."""
        return "" if self.alive() else "It was killed before it could write a result."

    def log_text(self, follow: bool) -> Iterator[str]:
        """KFP's and the engines' own messages, a line at a time."""
        with self.log.open(errors="replace") as log:
            while True:
                alive = self.alive()
                yield from (line.rstrip("\n") for line in log)
                if not (alive and follow):
                    return
                time.sleep(self.poll_seconds)

    def stop(self) -> None:
        """Cancel the run and wait for its end. It signals by a file, since process ids go stale."""
        if not self.alive():
            raise self.not_running()
        self.cancellation.touch()
        deadline = time.monotonic() + 2 * SAVING_SECONDS
        while self.alive():
            if time.monotonic() > deadline:
                raise TpulineError(f"Run {self.id} did not stop. Check whether it is suspended.")
            time.sleep(self.poll_seconds)

    def not_running(self) -> InvalidInputError:
        return InvalidInputError(f"Run {self.id} is not running. `tpuline runs` lists the runs.")

    def progress(self) -> ProgressEvent | None:
        stored = self.store.find_intact(self.path, ProgressFile, _PROGRESS_FILE)
        return stored.tick if stored else None

    def write_progress(self, event: ProgressEvent | None) -> None:
        if event:
            self.store.write(self.path, ProgressFile(tick=event), _PROGRESS_FILE, durable=False)
        else:
            uris.remove(self.store.address(self.path / _PROGRESS_FILE))

    def stored_spec(self) -> dict[str, Any] | None:
        """The run's spec as plain values, since an earlier release's may no longer be valid."""
        try:
            return dict(json.loads(uris.read(self.store.address(self.spec))))
        except (FileNotFoundError, ValueError):
            return None

    def plan(self) -> RunPlan | None:
        return self.store.find_intact(self.path, RunPlan, "plan.json")

    def write_plan(self, plan: RunPlan) -> None:
        self.store.write(self.path, plan, "plan.json")

    def trials(self) -> list["RunFolder"]:
        """If the run is a search: the trials that it, or the search that it resumes, has begun."""
        plan = self.plan()
        if not (plan and plan.search):
            return []
        folder = self.path.parents[1] / SEARCHES / plan.search.key
        names, _ = uris.contents(self.store.address(folder))
        return [RunFolder(folder / name, self.store) for name in names if TRIAL_ID.fullmatch(name)]

    def gate_verdict(self) -> Verdict | None:
        return self.store.find_intact(self.verdict, Verdict)

    def result(self) -> RunResult | None:
        return self.store.find_intact(self.path, RunResult, "result.json")

    def write_result(self, result: RunResult) -> None:
        self.store.write(self.path, result, "result.json")

    def steps(self) -> dict[str, StepRecord]:
        """The steps that have started, in the pipeline's order."""
        return {record.name: record for record in map(self.step, STEPS) if record}

    def step(self, name: str) -> StepRecord | None:
        return self.store.find_intact(self.path / "steps", StepRecord, f"{name}.json")

    def write_step(self, record: StepRecord) -> None:
        self.store.write(self.path / "steps", record, f"{record.name}.json")


@dataclass(frozen=True)
class Workspace:
    root: Path
    vertex: VertexContext | None = None
    """If set, the output is in its bucket, and `root` holds the files that were downloaded."""

    @classmethod
    def of(cls, output: "str | Path | Self") -> Self:
        return cls(Path(output)) if isinstance(output, str | Path) else output

    @property
    def store(self) -> Store:
        return GcsStore(self.root, self.vertex.home) if self.vertex else _LOCAL_STORE

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def feature_cache(self) -> str:
        """The address of the features that frozen backbones have computed."""
        return self.store.address(self.cache / "features")

    @property
    def evaluations(self) -> Path:
        """The reports of `tpuline evaluate`."""
        return self.root / "evaluations"

    @property
    def smoke_test(self) -> Path:
        return self.root / ".smoke"

    @property
    def detached_log(self) -> Path:
        return self.root / "detached.log"

    @property
    def trash(self) -> Path:
        """Where a cleaning moves local folders before it deletes them."""
        return self.root / ".trash"

    @property
    def claims(self) -> Path:
        return self.root / "claims"

    @property
    def endpoints(self) -> Path:
        return self.root / "endpoints"

    def shard_journal(self, records_key: str) -> Path:
        return self.cache / "shards" / f"{records_key}.json"

    def records(self, key: str) -> Path:
        return self.root / "records" / key

    def model(self, key: str) -> Path:
        return self.root / "models" / key

    def run(self, run_id: str) -> RunFolder:
        """A run, or a trial of a search, which has the same files as far as it goes."""
        trial = TRIAL_ID.fullmatch(run_id)
        parent = self.search(trial["search"]) if trial else self.root / "runs"
        return RunFolder(parent / run_id, self.store)

    def search(self, key: str) -> Path:
        return self.root / SEARCHES / key

    def runs(self) -> list[RunFolder]:
        """Oldest first, since a local run's id starts with its time."""
        run_ids, _ = uris.contents(self.store.address(self.root / "runs"))
        return [self.run(run_id) for run_id in run_ids]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other runs and conversions out. The lock ends with its process, however it ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / ".lock")
        try:
            lock.acquire(timeout=1)  # A run that was cancelled may be letting go.
        except Timeout:
            raise TpulineError(
                f"{self.root} is in use by another run. Wait for it, or give this one another "
                "`output`."
            ) from None
        try:
            yield
        finally:
            lock.release()
