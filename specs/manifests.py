"""What each step hands the next. A manifest is written last: without one, a step is unfinished."""

from typing import Any, TypeVar

from pydantic import model_validator

from tpuline.specs.comparison import Comparison, Drift
from tpuline.specs.dataset import DatasetInfo, Role, ScanSummary, Split
from tpuline.specs.errors import Finding, warning
from tpuline.specs.export import FormatFile
from tpuline.specs.fields import FrozenModel, Manifest
from tpuline.specs.recipe import Recipe, TaskRecipe
from tpuline.specs.train import Engine, Precision

R = TypeVar("R", bound=Recipe)
# A metric is None when the model's output was not a number.
Metrics = dict[str, float | None]


class Shard(FrozenModel):
    name: str
    split: Role
    examples: int
    """The number of records. One record may hold several sentences, or all of a user's items."""
    size: int
    digest: str
    gzip: bool = False
    in_place: bool = False
    """True if the file is a link to one of the user's own shards."""


class CheckedShard(FrozenModel):
    shard: Shard
    stamp: str
    """The file's `file_stamp` when the shard was last verified."""


class ShardJournal(Manifest):
    shards: tuple[CheckedShard, ...]


class Records(DatasetInfo):
    """A folder of TFRecord shards."""

    key: str
    shards: tuple[Shard, ...]
    train_counts: tuple[int, ...] = ()
    """Training examples by class."""

    def summary(self) -> str:
        count = sum(shard.split != "asset" for shard in self.shards)
        size = sum(shard.size for shard in self.shards)
        linked = sum(shard.in_place for shard in self.shards)
        note = f" ({linked:,} used in place)" if linked else ""
        return f"{count:,} shards{note}, {size / 1e6:,.1f} MB"


class PreparedShards(Manifest):
    """Stored in the cache, beside the shards that a task writes while its data is scanned."""

    inventory: ScanSummary
    shards: tuple[Shard, ...]
    own_split: bool


class LoadedTable(Manifest):
    """Stored in a row of its own, in a Bigtable table that `convert` filled."""

    key: str
    classes: tuple[str, ...]
    first_label: int
    examples: dict[Split, int]
    finished: bool


class LossPoint(FrozenModel):
    step: int
    loss: float
    """The mean training loss since the previous point."""
    learning_rate: float | None = None


class EvalPoint(FrozenModel):
    """One evaluation on the validation split during training."""

    step: int
    metrics: Metrics
    """The task's main metric comes first, and the loss, if it has one, last."""


class Hardware(FrozenModel):
    engine: Engine
    devices: int
    """The number of devices on all hosts together."""
    kind: str
    """CPU, or the runtime's name of the GPU or TPU."""
    hosts: int = 1
    precision: Precision = "float32"

    def summary(self) -> str:
        engine = {"tensorflow": "TensorFlow", "jax": "JAX"}[self.engine]
        hosts = f" of {self.hosts} hosts" if self.hosts > 1 else ""
        plural = "s" * (self.devices > 1)
        return f"{engine} on {self.devices} {self.kind} device{plural}{hosts}, in {self.precision}"


class CheckpointInfo(Manifest):
    """Stored beside checkpoints: the records and the recipe that they were trained on."""

    format_version: int = 2
    records_key: str
    recipe: TaskRecipe

    def recipe_as(self, kind: type[R]) -> R:
        """`recipe`, for the task's own code, which knows its class."""
        assert isinstance(self.recipe, kind)
        return self.recipe

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, values: Any) -> Any:
        """Version 1 differs only in its recipe, which `parse_recipe` upgrades."""
        return {**values, "format_version": 2} if isinstance(values, dict) else values


class Leak(FrozenModel):
    """A validation image that is a crop or a mirror image of a training image."""

    position: int
    """Its index in the validation split."""
    name: str
    original: str
    mirrored: bool

    def finding(self) -> Finding:
        detail = (
            f"a {'mirror image' if self.mirrored else 'crop'} of the training image "
            f"{self.original}, so it is left out of comparisons with the champion"
        )
        return warning("altered_copy", self.name, detail, self.original)


class FeatureAnalysis(FrozenModel):
    """What a frozen backbone's features showed about the data."""

    unfamiliar_distance: float
    """An image is unfamiliar if it is further than this from every training image."""
    suspects: int
    """How many training images seem to have a wrong label."""
    leaks: tuple[Leak, ...]
    files: dict[str, str]
    """The digests of the files that the export needs beside `model.keras`, by name."""


class TrainedModel(CheckpointInfo):
    """A folder with `model.keras` and the checkpoint that it came from."""

    key: str
    classes: tuple[str, ...]
    digest: str
    history: tuple[LossPoint, ...]
    resumed_from: int
    """The step of the checkpoint that training last started from, or 0."""
    train_counts: tuple[int, ...] = ()
    """Training examples by class."""
    scores: tuple[EvalPoint, ...] = ()
    best_step: int | None = None
    """The step whose weights were kept, if the best were asked for."""
    hardware: Hardware | None = None
    input_wait: float | None = None
    """The share of training time that was spent waiting for batches."""
    code: str | None = None
    """The folder of a model function's module."""
    class_ids: tuple[int | str, ...] = ()
    temperature: float | None = None
    """What the last layer's weights were divided by, to calibrate the probabilities."""
    thresholds: tuple[float, ...] = ()
    """If an image may have several classes: the probability from which each one counts."""
    analysis: FeatureAnalysis | None = None
    lineage_files: dict[str, str] = {}
    """The digest of the index of its ancestors' training examples, by name, if it has one."""

    @property
    def extra_files(self) -> dict[str, str]:
        """The digests of the files that belong with `model.keras`, by name."""
        return {**(self.analysis.files if self.analysis else {}), **self.lineage_files}

    @property
    def steps(self) -> int:
        """The training steps behind the weights."""
        return self.best_step or self.recipe.steps


class GroupMetrics(FrozenModel):
    name: str
    examples: int
    precision: float | None = None
    recall: float | None = None
    metrics: Metrics = {}


class EvalMetrics(FrozenModel):
    """The metrics of one model on one split."""

    evaluated: int
    metrics: Metrics
    """The task's main metric comes first."""
    baseline: float
    """The main metric of the task's trivial predictor, `TaskInfo.baseline`."""
    per_class: tuple[GroupMetrics, ...]
    """By class or, for a task without classes, by another grouping such as sentence length."""
    confusion: dict[str, dict[str, int]] = {}
    """Counts by true class and then by predicted class. Zeros are left out."""
    task: str
    details: dict[str, Metrics] = {}
    """Further sets of metrics by name, such as COCO's for `box`, or those of the `baseline`."""
    signatures: dict[str, str] = {}
    """How each metric was computed, such as sacreBLEU's signature."""
    chance: Metrics = {}
    """For each metric, a score that guessing rarely beats on these examples."""

    def baseline_of(self, metric: str) -> float:
        baseline = self.details.get("baseline", {}).get(metric)
        return self.baseline if baseline is None else baseline


class Evaluation(Manifest):
    model_digest: str
    records_key: str
    steps: int
    validation: EvalMetrics
    test: EvalMetrics | None


class Sample(FrozenModel):
    """An example that the report shows, with its label and the model's prediction."""

    jpeg: str = ""
    """A thumbnail, in base64."""
    name: str
    label: str = ""
    answer: str = ""
    confidence: float = 0.0
    truth: str = ""
    """A second thumbnail, with the annotations drawn on it."""


class Gallery(Manifest):
    exhibits: tuple[Sample, ...] = ()


class Export(Manifest):
    """A SavedModel that was loaded again and found to match the evaluated model."""

    model_digest: str
    classes: tuple[str, ...]
    checked_examples: int
    max_difference: float | None
    files: dict[str, str]
    """The digest of every file, by its path in the folder."""
    formats: tuple[FormatFile, ...] = ()

    @property
    def format_names(self) -> tuple[str, ...]:
        return tuple(sorted({file.format for file in self.formats}))


class ServingInfo(Manifest):
    """Stored inside the SavedModel's folder, since users copy that folder on its own."""

    task: str
    classes: tuple[str, ...] = ()
    class_ids: tuple[int | str, ...] = ()


class Verdict(Manifest):
    passed: bool
    reason: str
    final: bool = True
    """False if the champion could not be evaluated, so that a later run may decide otherwise."""
    model_digest: str
    metric: str
    score: float | None
    champion: int | None
    """The version that was champion when the gate ran."""
    champion_score: float | None = None
    limits: dict[str, float | str | None] = {}
    """The spec's `gate` section, for running the gate again if the champion changes."""
    comparison: Comparison | None = None
    """The paired test against the champion."""
    reference_comparison: Comparison | None = None
    """The paired test against the champion's `Version.reference`."""
    reference: int | None = None
    """What becomes `Version.reference` if the model is registered."""
    drift: Drift | None = None


class Version(FrozenModel):
    number: int
    run_id: str
    created: str
    model_digest: str
    metrics: Metrics
    run_keys: tuple[str, ...]
    """The keys of the runs that produce this model. Another such run ends as `unchanged`."""
    address: str | None = None
    """The export's gs:// address on Vertex AI. None for a version that tpuline did not make."""
    formats: tuple[str, ...] = ()
    """Those of `export.formats` that it has."""
    reference: int | None = None
    """The earlier version that this one matched without clearly beating it. While this one is
    champion, new models must match that one too, so that small losses cannot add up."""


class RegistryIndex(Manifest):
    versions: tuple[Version, ...] = ()
    champions: tuple[int, ...] = ()
    """Version numbers in the order of promotion. The last is the champion."""

    @property
    def champion(self) -> int | None:
        return self.champions[-1] if self.champions else None
