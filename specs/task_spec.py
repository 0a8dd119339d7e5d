"""What a task's room in `specs/` provides: its keys, models, presets and defaults."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from tpuline.specs.data import BaseDataSpec
from tpuline.specs.dataset import DatasetInfo, DatasetStats
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.model import BaseModelSpec, WeightsRequest
from tpuline.specs.predictions import Prediction
from tpuline.specs.presets import Preset, merge
from tpuline.specs.recipe import Recipe, TrainingDefaults
from tpuline.specs.report_sections import ReportSection
from tpuline.specs.train import BaseTrainSpec


class TypicalDataset(NamedTuple):
    """The task's best-known dataset. `plan` assumes its sizes for data that it does not read."""

    examples: int
    validation_examples: int
    bytes_per_example: int
    classes: int = 0


@dataclass(frozen=True)
class TaskInfo:
    """The facts about a task that shared code needs for its checks and messages."""

    name: str
    default_model: str
    defaults: TrainingDefaults
    metrics: tuple[str, ...]
    """Computed during training too, so each can be a `train.target`. Higher is better."""
    baseline: str
    """The trivial predictor that a model has to beat, such as `copying the source`."""
    unit: str
    """What evaluation counts, such as `images`."""
    labelled_unit: str
    """What carries a label, such as `objects`. Changes to the data are counted in it."""
    typical_dataset: TypicalDataset
    evaluation_metrics: tuple[str, ...] = ()
    """Computed only by the evaluate step. The gate can use them too."""
    hidden_when_perfect: tuple[str, ...] = ()
    """Metrics that some data makes perfect for any model. They are then only in JSON."""
    best: float = 1
    """The highest value of a metric."""
    reads_images: bool = False
    """True if the model's inputs are image files. Otherwise they are lines of text."""
    finds_objects: bool = False
    """True if a prediction is a list of boxes, which `predict` can filter and draw."""
    prediction_columns: tuple[str, ...] = ("label", "score")
    """The fields of a `Prediction` that `predict` writes into a CSV file."""
    export_formats: tuple[str, ...] = ()
    """What `export.formats` may hold. `TaskModel.export_formats` writes them."""
    class_folders: bool = False
    """True if the data may be a folder for each class."""
    bigtable: bool = False
    """True if the data may be a Bigtable table."""
    records_key_fields: tuple[str, ...] = ("task", "stats")
    """The fields of `DatasetInfo` that go into the records' key, besides the usual ones."""
    report: tuple[ReportSection, ...] = ()


class ModelInfo(Protocol):
    """A row of `tpuline models`."""

    @property
    def image_size(self) -> int | None: ...

    @property
    def weights(self) -> str | None:
        """Which pretrained weights the model takes, in words."""


class TaskSpec(ABC):
    """A task's room in `specs/`. Only `info`, `models` and `resolve` have no default.

    The methods get the spec's sections as instances of the task's own `Data`, `Model` and `Train`.
    """

    info: TaskInfo
    models: Mapping[str, ModelInfo]
    presets: Mapping[str, Preset] = MappingProxyType({})
    model_presets: Mapping[str, str] = MappingProxyType({})
    """The preset that a spec starts from when it names only a model, by the model's name."""

    Data: type[BaseDataSpec] = BaseDataSpec
    Model: type[BaseModelSpec] = BaseModelSpec
    Train: type[BaseTrainSpec] = BaseTrainSpec
    Stats: type[DatasetStats] | None = None
    recipe_class: type[Recipe] = Recipe

    @abstractmethod
    def resolve(self, model: Any, train: Any, dataset: DatasetInfo) -> Recipe:
        """Fill in every setting that the spec left open. It is called once in a run."""

    def apply_preset(self, preset: Preset, values: Mapping[str, Any]) -> dict[str, Any]:
        """Lay a spec's raw `values` over its `preset` and the task's default model."""
        return merge(merge({"model": {"name": self.info.default_model}}, preset), values)

    def check(self, model: Any, train: Any) -> None:  # noqa: B027 (most tasks need no more checks)
        """Raise `conflict` for settings that are valid one by one, but not together."""

    def metrics_of(self, model: str) -> tuple[str, ...]:
        """Those of `info.metrics` that this model has."""
        return self.info.metrics

    def epoch_size(self, train: Any, dataset: DatasetInfo) -> int:
        """The length of an epoch, in the units that `train.batch_size` counts."""
        return dataset.examples["train"]

    def weights_request(self, model: Any) -> WeightsRequest | None:
        """The pretrained weights that the model starts from, if any."""
        return None

    def warnings(
        self, data: Any, model: Any, recipe: Any, dataset: DatasetInfo
    ) -> Iterable[tuple[str, str]]:
        """The kind and the text of each warning about a recipe that will train poorly."""
        return ()

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        """The line that `tpuline predict` prints. It shows no object below `min_score`."""
        return f"{prediction.input}: {prediction.label} ({prediction.score:.3f})"

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]] | None:
        """The name of a Vertex AI evaluation schema, and the metrics in that schema."""
        return None
