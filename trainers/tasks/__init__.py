"""What a task's room in `trainers/` provides: its network, evaluation, export and predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tpuline.specs.dataset import Split
from tpuline.specs.errors import TpulineError
from tpuline.specs.export import FormatFile
from tpuline.specs.manifests import EvalMetrics, Records, Sample, ServingInfo, TrainedModel
from tpuline.specs.predictions import Prediction
from tpuline.specs.progress import Notify, Progress
from tpuline.specs.tasks import load_room

if TYPE_CHECKING:
    import keras
    import numpy as np

    from tpuline.trainers.example_results import ExampleResults
    from tpuline.trainers.weights.model_init import ModelInit
    from tpuline.trainers.workload import Batch, Workload


class ExportRunner(Protocol):
    """A loaded SavedModel. `serving/runner.py` implements it."""

    info: ServingInfo

    def __call__(self, inputs: Any) -> dict[str, np.ndarray]:
        """Run the default signature on a batch of byte strings."""

    def run(self, signature: str, /, **inputs: object) -> dict[str, np.ndarray]: ...


class KerasPredictor(NamedTuple):
    """A trained Keras model to evaluate. The task preprocesses the records for it."""

    model: keras.Model
    trained: TrainedModel
    batch_size: int
    model_folder: Path | None = None
    """The folder of `model.keras`, which holds the `extra_files` of `trained` too."""
    feature_cache: str | None = None

    @property
    def classes(self) -> Sequence[str]:
        return self.trained.classes


class ExportPredictor(NamedTuple):
    """An export to evaluate. It gets raw inputs, and does its own preprocessing."""

    runner: ExportRunner
    classes: Sequence[str]
    """The export's classes in its own order, under the names that the records give them."""


Predictor = KerasPredictor | ExportPredictor


class FormatRequest(NamedTuple):
    """What a task needs to write `export.formats`, and to check them."""

    formats: Sequence[str]
    predictor: KerasPredictor
    folder: Path
    records: Records
    calibration: Records
    """`records` with just the few training shards that are in `folder` for sure."""
    expected: np.ndarray
    evaluated: EvalMetrics
    progress: Progress
    notify: Notify


class Champion(NamedTuple):
    """The registered model that a warm start begins from."""

    model: keras.Model
    trained: TrainedModel
    classes: Sequence[str]
    """Its classes in its own order, under the names that the new records give them."""
    folder: Path
    """It holds the task's `warm_start_assets`."""


class ErrorAnalysis(NamedTuple):
    """A model's mistakes: all of them as a table, and a few as samples for the report."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    samples: Sequence[Sample]


class EvalOutput(NamedTuple):
    metrics: EvalMetrics
    first_outputs: np.ndarray
    """The model's outputs for the first few examples, which `check_export` gets as `expected`."""
    analyse_errors: Callable[[], ErrorAnalysis]
    """Called only for the validation split, and only when a report needs it."""
    results: ExampleResults
    distances: np.ndarray | None = None
    """How far each example is from the training data, if the model tells. Over 1 is unfamiliar."""


class TaskModel(ABC):
    """A task's room in `trainers/`.

    `recipe` is an instance of the task's own recipe class, and `folder` holds the shards that
    `records` lists.
    """

    Results: Callable[..., ExampleResults]
    """Rebuilds `EvalOutput.results` from its stored arrays, given by name."""

    @abstractmethod
    def build(self, recipe: Any, classes: int, init: ModelInit | None = None) -> keras.Model: ...

    @abstractmethod
    def workload(
        self, folder: Path, records: Records, recipe: Any, init: ModelInit | None
    ) -> Workload:
        """The model, loss, metrics and batches for the training loop."""

    @abstractmethod
    def batch_shapes(self, recipe: Any, classes: int, eval_batch_size: int) -> tuple[Batch, Batch]:
        """The tensor specs of a training batch and of a validation batch, for `plan`."""

    @abstractmethod
    def evaluate(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> EvalOutput:
        """Evaluate a Keras model or an export on every example of `split`, exactly once."""

    @abstractmethod
    def export(
        self,
        predictor: KerasPredictor,
        folder: Path,
        records: Records,
        destination: Path,
    ) -> None:
        """Write the SavedModel, whose default signature takes a batch of byte strings."""

    @abstractmethod
    def check_export(
        self,
        predictor: ExportPredictor,
        expected: np.ndarray,
        folder: Path,
        records: Records,
        progress: Progress,
    ) -> float | None:
        """Raise unless the export gives the `expected` outputs. Returns the largest difference."""

    @abstractmethod
    def predict(
        self, runner: ExportRunner, names: Sequence[str], inputs: Sequence[bytes]
    ) -> Iterable[Prediction]:
        """A prediction for each of `inputs`. `names` are what the user knows them by."""

    def warm_start(
        self, model: keras.Model, champion: Champion, folder: Path, records: Records
    ) -> None:
        """Copy the champion's weights into `model`. Override it if rows must be matched by name."""
        from tpuline.trainers.warm_start import copy_weights

        copy_weights(champion.model, model)

    def export_formats(self, request: FormatRequest, destination: Path) -> Iterable[FormatFile]:
        """Write and check the formats. Only a task that has `info.export_formats` needs it."""
        raise NotImplementedError

    def require_formats(self, model: keras.Model, recipe: Any, formats: Sequence[str]) -> None:
        """Raise if the untrained `model` cannot have the formats. It goes with `export_formats`."""
        raise NotImplementedError

    def seeded_build(
        self, recipe: Any, classes: int, init: ModelInit | None
    ) -> Callable[[], keras.Model]:
        """For `Workload.build`: every call gives a model with the same first weights."""
        import keras

        def build() -> keras.Model:
            keras.utils.set_random_seed(recipe.seed)
            return self.build(recipe, classes, init)

        return build


class ExportMismatchError(TpulineError):
    """The error of a failed `check_export`. `where` is such as `user 7`."""

    def __init__(self, where: str) -> None:
        super().__init__(
            f"The export disagrees with the evaluated model on {where}. It cannot be promoted. Run "
            "again; if this repeats, report it with the run's log."
        )
        self.where = where


def task_model(task: str) -> TaskModel:
    """The task's room. Importing it imports TensorFlow, and registers its Keras classes."""
    room: TaskModel = load_room(task, "trainers")
    return room
