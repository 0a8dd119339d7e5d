"""Recommendation from users' interactions with items: its spec keys, model, recipe and presets."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import Field

from tpuline.specs.data import BaseDataSpec
from tpuline.specs.dataset import DatasetInfo, DatasetStats
from tpuline.specs.fields import FrozenModel, Section
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.model import BaseModelSpec
from tpuline.specs.predictions import Prediction
from tpuline.specs.presets import Preset
from tpuline.specs.recipe import Recipe, TrainingDefaults, base_recipe
from tpuline.specs.report_sections import GroupTable
from tpuline.specs.task_spec import TaskInfo, TaskSpec, TypicalDataset
from tpuline.specs.train import BaseTrainSpec

DEFAULT_EVAL_NEGATIVES = 99
NO_TIME = "none"
_DEFAULTS = TrainingDefaults(batch_size=2048, min_steps=600)


@dataclass(frozen=True)
class RecommenderInfo:
    channels: int
    """The number of factors. The MLP's embeddings are twice as wide, and its layers 4, 2 and 1."""
    image_size: ClassVar[None] = None
    weights: ClassVar[None] = None


RECOMMENDERS = {"ncf": RecommenderInfo(64)}


class RecommendationColumns(Section):
    user: str | None = None
    """The column of user ids."""
    item: str | None = None
    """The column of item ids."""
    time: str | None = None
    """The column of times, or `none` if the order of the rows stands in for time."""
    rating: str | None = None
    """The column that says how much the user liked the item."""


class RecommendationData(BaseDataSpec):
    columns: RecommendationColumns = RecommendationColumns()
    eval_negatives: int | None = Field(default=None, ge=10, le=10_000)
    """How many unseen items each user's held-out item is ranked among. Unset: 99."""
    min_interactions: int | None = Field(default=None, ge=2)
    """Users with fewer items than this are left out. Unset: 2."""
    min_rating: float | None = None
    """Rows rated lower are left out; 0 keeps all. Unset: dislikes are, such as 1 or 2 of 5."""
    time_format: str | None = Field(default=None, pattern="%")
    """How times are written, where that is ambiguous, such as "%d/%m/%Y %H:%M"."""


class RecommendationModel(BaseModelSpec):
    channels: int | None = Field(default=None, ge=8, le=4096)
    """The number of ncf's factors. Unset: 64."""


class RecommendationTrain(BaseTrainSpec):
    negatives: int = Field(default=4, ge=1, le=100)
    """How many unseen items are drawn for each interaction, anew in every epoch."""


class InteractionStats(DatasetStats):
    users: int
    items: int
    eval_negatives: int
    seed: int = 0

    def summary(self) -> str:
        return f"{self.users:,} users, {self.items:,} items"

    @classmethod
    def assumed(cls, data: RecommendationData, examples: int) -> Self:
        negatives = data.eval_negatives or DEFAULT_EVAL_NEGATIVES
        return cls(users=138_493, items=26_744, eval_negatives=negatives)


class RecommenderSettings(FrozenModel):
    users: int
    items: int
    channels: int
    negatives: int


class RecommendationRecipe(Recipe):
    recommender: RecommenderSettings

    def network(self) -> dict[str, Any]:
        return {"model": self.architecture, "channels": self.recommender.channels}


_PRESETS: dict[str, Preset] = {
    "ncf-small": {
        "model": {"name": "ncf"},
        "train": {
            "epochs": 6,
            "min_steps": _DEFAULTS.min_steps,
            "batch_size": 2048,
            "learning_rate": 0.002,
            "weight_decay": 0.1,
        },
    },
    "ncf": {
        "data": {"eval_negatives": 999, "min_interactions": 20, "min_rating": 0},
        "model": {"name": "ncf"},
        "train": {
            "epochs": 20,
            "batch_size": 2048,
            "eval_batch_size": 131_072,
            "learning_rate": 0.0005,
            "epsilon": 1e-8,
            "weight_decay": 0,
            "schedule": "constant",
            "warmup_steps": 0,
        },
    },
}


class Recommendation(TaskSpec):
    info = TaskInfo(
        name="recommendation",
        default_model="ncf",
        defaults=_DEFAULTS,
        metrics=("hr10", "ndcg10"),
        baseline="recommending what is popular",
        unit="users",
        labelled_unit="interactions",
        prediction_columns=("top", "known_user"),
        typical_dataset=TypicalDataset(19_861_770, 138_493, 27),  # MovieLens 20M
        report=(
            GroupTable(
                "By activity",
                "Each user's last item is ranked among some unseen ones. A hit is a place in the "
                "top ten.",
                "Items trained on",
                "Users",
                {"hr10": "HR@10", "ndcg10": "NDCG@10", "popular": "Popularity's HR@10"},
            ),
        ),
    )
    models, presets, model_presets = RECOMMENDERS, _PRESETS, {"ncf": "ncf-small"}
    Data, Model, Train = RecommendationData, RecommendationModel, RecommendationTrain
    Stats, recipe_class = InteractionStats, RecommendationRecipe

    def epoch_size(self, train: RecommendationTrain, dataset: DatasetInfo) -> int:
        return dataset.examples["train"] * (1 + train.negatives)

    def resolve(
        self, model: RecommendationModel, train: RecommendationTrain, dataset: DatasetInfo
    ) -> RecommendationRecipe:
        stats, size = dataset.stats_as(InteractionStats), self.epoch_size(train, dataset)
        return RecommendationRecipe(
            **dict(base_recipe(self.info.name, model.name, train, size, _DEFAULTS)),
            recommender=RecommenderSettings(
                users=stats.users,
                items=stats.items,
                channels=model.channels or RECOMMENDERS[model.name].channels,
                negatives=train.negatives,
            ),
        )

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        items = ", ".join(item.label for item in prediction.top) or "has seen every item"
        fallback = "" if prediction.known_user else "unknown, so the most popular: "
        return f"{prediction.input}: {fallback}{items}"

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]]:
        # Vertex AI has no schema for ranking. With one right item a user, hit rate equals recall.
        recall = evaluation.metrics["hr10"]
        hits = {"confidenceThreshold": 0, "maxPredictions": 10, "recall": recall}
        return "classification", {"confidenceMetrics": [hits]}


TASK = Recommendation()
