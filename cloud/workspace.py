"""The layout of a spec's `output` folder."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tpuline.cloud import storage
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Verdict
from tpuline.specs.progress import Tick
from tpuline.specs.results import STEPS, Pulse, RunPlan, RunResult, StepRecord

# Inside an export, and so inside each version of the registry.
SAVED_MODEL = "saved_model"
KERAS_FILE = "model.keras"
EVALUATION_FILE = "evaluation.json"
TRAINING_FILE = "training.json"
# Beside a model and its checkpoints.
LOGS = "logs"
# Inside the SavedModel, in the folder that TensorFlow leaves to other programs.
SERVING_FILE = "assets.extra/tpuline.json"
_PULSE_FILE = "progress.json"


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.inventory = path / "inventory"
        self.evaluation = path / "evaluation"
        self.export = path / "export"
        self.verdict = path / "verdict"
        self.report = path / "report.html"
        self.log = path / "run.log"
        self.spec = path / "spec.json"
        self.cancellation = path / "cancel"
        self._lock = path / ".lock"

    def running(self) -> AbstractContextManager[object]:
        """For as long as this is held, the run is `alive`."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self._lock)

    def alive(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def tick(self) -> Tick | None:
        pulse = storage.find_manifest(self.path, Pulse, _PULSE_FILE)
        return pulse.tick if pulse else None

    def write_tick(self, tick: Tick | None) -> None:
        if tick:
            storage.write_manifest(self.path, Pulse(tick=tick), _PULSE_FILE, durable=False)
        else:
            (self.path / _PULSE_FILE).unlink(missing_ok=True)

    def plan(self) -> RunPlan | None:
        return storage.find_manifest(self.path, RunPlan, "plan.json")

    def write_plan(self, plan: RunPlan) -> None:
        storage.write_manifest(self.path, plan, "plan.json")

    def gate_verdict(self) -> Verdict | None:
        return storage.find_manifest(self.verdict, Verdict)

    def result(self) -> RunResult | None:
        return storage.find_manifest(self.path, RunResult, "result.json")

    def write_result(self, result: RunResult) -> None:
        storage.write_manifest(self.path, result, "result.json")

    def steps(self) -> dict[str, StepRecord]:
        """The steps that have started, in the pipeline's order."""
        found = (storage.find_manifest(self.path / "steps", StepRecord, f"{n}.json") for n in STEPS)
        return {record.name: record for record in found if record}

    def write_step(self, record: StepRecord) -> None:
        storage.write_manifest(self.path / "steps", record, f"{record.name}.json")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def rehearsal(self) -> Path:
        return self.root / ".smoke"

    @property
    def detached_log(self) -> Path:
        return self.root / "detached.log"

    def records(self, key: str) -> Path:
        return self.root / "records" / key

    def model(self, key: str) -> Path:
        return self.root / "models" / key

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.root / "runs" / run_id)

    def runs(self) -> list[RunFolder]:
        """Oldest first, since a local run's id starts with its time."""
        return [RunFolder(path) for path in sorted(self.root.glob("runs/*/"))]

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
