"""One training, described so that another process can do it. It imports no TensorFlow."""

from pathlib import Path
from signal import SIGABRT
from typing import Literal, Self

from tpuline.specs.errors import InterruptError, InvalidInputError, TpulineError, explain
from tpuline.specs.events import ProgressFile
from tpuline.specs.fields import FrozenModel, Manifest
from tpuline.specs.manifests import TrainedModel
from tpuline.specs.recipe import TaskRecipe
from tpuline.specs.sections import ModelSpec, TrainSpec
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.stores import Store
from tpuline.storage.workspace import KERAS_FILE


class TrainJob(Manifest):
    records: str
    """The folder that `convert` wrote."""
    recipe: TaskRecipe
    model: ModelSpec
    training: TrainSpec
    folder: str
    """The model's folder, named after its key. Host 0 saves the model there."""
    feature_cache: str | None = None
    champion_folders: tuple[str, ...] = ()
    """For a warm start: the addresses at which to look for the champion's files."""


def find_trained_model(store: Store, folder: Path) -> TrainedModel | None:
    """The manifest of the model in `folder`, if it is finished and its file is intact."""
    trained = store.find_intact(folder, TrainedModel)
    files = {KERAS_FILE: trained.digest, **trained.extra_files} if trained else {}
    return trained if files and store.has_intact_files(folder, files) else None


class CrashError(TpulineError):
    """The trainer's process died of a signal. Starting it again may well succeed."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.signal = number


class PeerLostError(TpulineError):
    """Another host stopped answering. The real cause is on that host."""


_ERRORS: dict[str, type[TpulineError]] = {
    "invalid": InvalidInputError,
    "interrupted": InterruptError,
    "peer lost": PeerLostError,
}


class JobOutcome(FrozenModel):
    """How a job ended on one host."""

    kind: Literal["done", "invalid", "interrupted", "failed", "crashed", "peer lost"]
    cause: str = ""
    signal: int = 0
    """The signal that killed the trainer, or 0."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, CrashError):
            return cls(kind="crashed", cause=explain(error), signal=error.signal)
        if isinstance(error, PeerLostError):  # It is reported as JAX's own abort would be.
            return cls(kind="peer lost", cause=explain(error), signal=SIGABRT)
        if isinstance(error, InvalidInputError):
            return cls(kind="invalid", cause=explain(error))
        interrupted = isinstance(error, InterruptError)
        return cls(kind="interrupted" if interrupted else "failed", cause=explain(error))

    def error(self) -> TpulineError:
        return _ERRORS.get(self.kind, TpulineError)(self.cause)


class RemoteJobSpec(Manifest):
    """What a training job on Vertex AI is to do. The job reads it from the bucket."""

    site: VertexContext
    job: TrainJob


class WorkerStatus(ProgressFile):
    """What one host of a job on Vertex AI has reported. It is stored beside the job's spec."""

    notices: tuple[str, ...] = ()
    ending: JobOutcome | None = None

    @staticmethod
    def file_name(number: int, host: int) -> str:
        return f"{number}-host-{host}.json"
