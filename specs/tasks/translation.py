"""Machine translation: its spec keys, models, recipe and presets."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from tpuline.specs.data import SplitDataSpec
from tpuline.specs.dataset import DatasetInfo, DatasetStats
from tpuline.specs.fields import DropRate, FrozenModel, Section, conflict
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.model import BaseModelSpec
from tpuline.specs.predictions import Prediction
from tpuline.specs.presets import Preset
from tpuline.specs.recipe import Recipe, TrainingDefaults, base_recipe
from tpuline.specs.report_sections import GroupTable, SampleGallery
from tpuline.specs.task_spec import TaskInfo, TaskSpec, TypicalDataset
from tpuline.specs.train import BaseTrainSpec

Bleu = Literal["standard", "mlperf"]
DEFAULT_VOCABULARY, DEFAULT_LENGTH = 32_000, 256
_DEFAULTS = TrainingDefaults(batch_size=16, min_steps=300)


@dataclass(frozen=True)
class TranslatorInfo:
    layers: int
    """In the encoder, and again in the decoder."""
    channels: int
    inner: float
    """The feed-forward layers' width, or that of GNMT's attention, as a multiple of `channels`."""
    heads: int
    """The Transformer's attention heads. 0 for GNMT."""
    dropout: float
    beams: int
    image_size: ClassVar[None] = None
    weights: ClassVar[None] = None


TRANSLATORS = {
    "transformer-small": TranslatorInfo(3, 128, inner=2, heads=4, dropout=0.1, beams=4),
    "transformer-base": TranslatorInfo(6, 512, inner=4, heads=8, dropout=0.1, beams=4),
    "transformer-big": TranslatorInfo(6, 1024, inner=4, heads=16, dropout=0.1, beams=4),
    "gnmt-small": TranslatorInfo(3, 128, inner=0.5, heads=0, dropout=0.1, beams=5),
    "gnmt": TranslatorInfo(4, 1024, inner=1, heads=0, dropout=0.2, beams=5),
}


class TranslationColumns(Section):
    source: str | None = None
    """The column of sentences to translate."""
    target: str | None = None
    """The column of their translations."""


class TranslationData(SplitDataSpec):
    columns: TranslationColumns = TranslationColumns()
    languages: tuple[str, str] | None = None
    """The source and target languages, as file names or the header spell them: [en, de]."""
    vocabulary_size: int | None = Field(default=None, ge=300, le=262_144)
    """The most subwords, for both languages together. Unset: the preset's."""
    max_length: int | None = Field(default=None, ge=8, le=2048)
    """The tokens in a packed row. Longer training pairs are left out. Unset: the preset's."""
    bleu: Bleu = "standard"
    """`standard` is sacreBLEU's default. `mlperf` ignores case, and splits words as `intl` does."""

    @field_validator("languages", mode="before")
    @classmethod
    def _two_languages(cls, value: object) -> object:
        if value is None:
            return None
        codes = re.split(r"[\s,]+", value.strip()) if isinstance(value, str) else value
        match codes:
            case [str(first), str(second)] if first.casefold() != second.casefold():
                if re.fullmatch(r"\w[\w-]* \w[\w-]*", f"{first} {second}"):
                    return codes
        raise ValueError(f"{value!r} is not two languages. Write them as [en, de].")


class TranslationModel(BaseModelSpec):
    channels: int | None = Field(default=None, ge=8, le=4096)
    """A translator's hidden size. Unset: the model's own."""
    layers: int | None = Field(default=None, ge=1, le=48)
    """The layers in a translator's encoder, and in its decoder. Unset: the model's own."""
    beams: int | None = Field(default=None, ge=1, le=32)
    """The width of the beam search. Unset: 4 for a Transformer, and 5 for GNMT."""
    dropout: DropRate | None = None
    """A translator's dropout in every layer. Unset: the model's own."""


class TranslationTrain(BaseTrainSpec):
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread over all classes."""


class CorpusStats(DatasetStats):
    languages: tuple[str, str] | None = None
    vocabulary: int
    length: int
    """The number of tokens on each side of a packed training row."""
    rows: int
    """The number of rows that the training pairs were packed into."""
    scored_length: int
    """A length that holds the longest source sentence of the validation split."""
    bleu: Bleu = "standard"

    def summary(self) -> str:
        direction = " to ".join(self.languages) + ", " if self.languages else ""
        return f"{direction}{self.vocabulary:,} subwords, {self.rows:,} rows of {self.length:,}"

    @classmethod
    def assumed(cls, data: TranslationData, examples: int) -> Self:
        length = data.max_length or DEFAULT_LENGTH
        return cls(
            vocabulary=data.vocabulary_size or DEFAULT_VOCABULARY,
            length=length,
            rows=math.ceil(examples * min(1, 34 / length)),  # A WMT pair takes 34 tokens of a row.
            scored_length=128,
        )


def max_source_length(length: int) -> int:
    """The most tokens of a sentence that are translated, when training rows have `length`."""
    return max(length, DEFAULT_LENGTH)


class TranslatorSettings(FrozenModel):
    vocabulary: int
    length: int
    scored_length: int
    layers: int
    channels: int
    dropout: float
    beams: int


class TranslationRecipe(Recipe):
    translator: TranslatorSettings
    label_smoothing: float
    dropout: float | None = None
    """As the spec gives it. It is only here for the model's key: read `translator.dropout`."""

    SHAPE_NEUTRAL: ClassVar[Mapping[str, object]] = {**Recipe.SHAPE_NEUTRAL, "label_smoothing": 0.1}

    @property
    def info(self) -> TranslatorInfo:
        return TRANSLATORS[self.architecture]

    def network(self) -> dict[str, Any]:
        settings = self.translator.model_dump(include={"vocabulary", "layers", "channels"})
        return {"model": self.architecture, **settings}


_WMT = {"vocabulary_size": 33_708, "max_length": 256, "bleu": "mlperf"}
_TRANSFORMER = {
    "epochs": 10,
    "batch_size": 64,
    "beta2": 0.997,
    "epsilon": 1e-9,
    "weight_decay": 0,
    "schedule": "rsqrt",
}
_SMALL_CORPUS = {"vocabulary_size": 4000, "max_length": 64}
_SMALL_TRANSLATOR = {
    "min_steps": _DEFAULTS.min_steps,
    "batch_size": 16,
    "eval_batch_size": 32,
    "beta2": 0.98,
    "weight_decay": 0.01,
}
_PRESETS: dict[str, Preset] = {
    "transformer-small": {
        "data": _SMALL_CORPUS,
        "model": {"name": "transformer-small"},
        "train": {**_SMALL_TRANSLATOR, "epochs": 6, "learning_rate": 0.004, "clip_norm": 1},
    },
    # The peak rate of the next two is 2 / sqrt(channels x warm-up steps).
    "transformer-base": {
        "data": _WMT,
        "model": {"name": "transformer-base"},
        "train": {
            **_TRANSFORMER,
            "learning_rate": 2 / (512 * 16_000) ** 0.5,
            "warmup_steps": 16_000,
        },
    },
    "transformer-big": {
        "data": _WMT,
        "model": {"name": "transformer-big"},
        "train": {
            **_TRANSFORMER,
            "learning_rate": 2 / (1024 * 8000) ** 0.5,
            "warmup_steps": 8000,
        },
    },
    "gnmt-small": {
        "data": {**_SMALL_CORPUS, "max_length": 48},
        "model": {"name": "gnmt-small"},
        "train": {
            **_SMALL_TRANSLATOR,
            "epochs": 5,
            "batch_size": 24,
            "learning_rate": 0.006,
            "clip_norm": 1,
            "schedule": "halving",
        },
    },
    "gnmt": {
        "data": {**_WMT, "vocabulary_size": 32_000, "max_length": 48},
        "model": {"name": "gnmt"},
        "train": {
            "epochs": 2,
            "batch_size": 1536,  # Rows that hold about 2,048 pairs.
            "eval_batch_size": 128,
            "learning_rate": 0.002,
            "epsilon": 1e-8,
            "weight_decay": 0,
            "clip_norm": 5,
            "schedule": "halving",
            "warmup_steps": 200,
        },
    },
}


class Translation(TaskSpec):
    info = TaskInfo(
        name="translation",
        default_model="transformer-small",
        defaults=_DEFAULTS,
        metrics=("bleu", "chrf"),
        best=100,
        baseline="copying the source",
        unit="sentences",
        labelled_unit="sentences",
        prediction_columns=("translation", "score", "truncated"),
        typical_dataset=TypicalDataset(4_500_000, 3000, 300),  # WMT English-German
        report=(
            GroupTable(
                "By length",
                "",
                "Words in the source",
                "Sentences",
                {"bleu": "BLEU", "chrf": "chrF"},
            ),
            SampleGallery(
                "Translations",
                "{count} validation sentences, spread from the lowest chrF to the highest. Look "
                "among the lowest for wrong references.",
                "texts",
                score_name="chrF",
            ),
        ),
    )
    models, presets, model_presets = TRANSLATORS, _PRESETS, {name: name for name in TRANSLATORS}
    Data, Model, Train = TranslationData, TranslationModel, TranslationTrain
    Stats, recipe_class = CorpusStats, TranslationRecipe

    def check(self, model: TranslationModel, train: TranslationTrain) -> None:
        heads = TRANSLATORS[model.name].heads
        if heads and (model.channels or 0) % heads:
            raise conflict(
                "model.channels", f"{model.name} has {heads} heads. Give a multiple of that."
            )

    def epoch_size(self, train: TranslationTrain, dataset: DatasetInfo) -> int:
        return dataset.stats_as(CorpusStats).rows

    def resolve(
        self, model: TranslationModel, train: TranslationTrain, dataset: DatasetInfo
    ) -> TranslationRecipe:
        stats, usual = dataset.stats_as(CorpusStats), TRANSLATORS[model.name]
        return TranslationRecipe(
            **dict(base_recipe(self.info.name, model.name, train, stats.rows, _DEFAULTS)),
            label_smoothing=train.label_smoothing,
            dropout=model.dropout,
            translator=TranslatorSettings(
                **stats.model_dump(include={"vocabulary", "length", "scored_length"}),
                layers=model.layers or usual.layers,
                channels=model.channels or usual.channels,
                dropout=usual.dropout if model.dropout is None else model.dropout,
                beams=model.beams or usual.beams,
            ),
        )

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        """Only the translation, so that the output's lines match the input's."""
        return prediction.translation or ""

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]]:
        return "general_text_generation", {"bleu": (evaluation.metrics["bleu"] or 0) / 100}


TASK = Translation()
