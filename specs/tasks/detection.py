"""Object detection and instance segmentation: the spec keys, models, recipe and presets."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tpuline.specs.architectures import RESNETS
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.errors import join_some
from tpuline.specs.fields import FrozenModel, conflict, one_of
from tpuline.specs.image_sections import ImageModelSpec, ImageTrainSpec
from tpuline.specs.image_task import ImageRecipe, ImageTaskSpec, Start
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.model import RESNET18_WEIGHTS, WeightsRequest
from tpuline.specs.predictions import DEFAULT_MIN_SCORE, Prediction
from tpuline.specs.presets import Preset, merge
from tpuline.specs.recipe import TrainingDefaults
from tpuline.specs.report_sections import DetailTable, GroupTable, SampleGallery
from tpuline.specs.task_spec import TaskInfo, TypicalDataset

MAX_OBJECTS = 1000
_DEFAULTS = TrainingDefaults(batch_size=8, min_steps=300)


@dataclass(frozen=True)
class DetectorInfo:
    backbone: str
    stages: int
    """How many of the backbone's stages it uses."""
    image_size: int
    min_image_size: int
    masks: bool
    adamw_rate: float
    """The default rate when a pretrained backbone trains too."""
    sgd_rate: float
    """The default rate for a batch of 256."""
    weights: ClassVar[str | None] = "its backbone's: timm's, a tpuline export or a TF1 checkpoint"


DETECTORS = {
    "ssd": DetectorInfo("resnet34", 3, 300, 32, masks=False, adamw_rate=1e-3, sgd_rate=0.008),
    "mask-rcnn": DetectorInfo("resnet50", 4, 1024, 64, masks=True, adamw_rate=3e-4, sgd_rate=0.32),
}


class DetectionModel(ImageModelSpec):
    backbone: Annotated[str | None, one_of(RESNETS)] = Field(
        default=None, json_schema_extra={"enum": [*RESNETS, None]}
    )
    """A detector's ResNet. Unset: resnet34 for ssd, and resnet50 for mask-rcnn."""
    max_objects: int | None = Field(default=None, gt=0, le=MAX_OBJECTS)
    """The most objects of one image that a detector learns from, and finds. Unset: by the data."""
    short_side: int | None = Field(default=None, ge=8, le=2048)
    """The most that mask-rcnn scales an image's short side to. Unset: only the long one counts."""
    channels: int | None = Field(default=None, ge=8, le=4096)
    """The width of mask-rcnn's heads. Unset: 256, or 128 on resnet18 and resnet34."""
    proposals: int | None = Field(default=None, ge=4, le=2000)
    """The regions that mask-rcnn proposes for an image. Unset: by image_size, up to 1000."""
    samples: int | None = Field(default=None, ge=4, le=2000)
    """How many regions of an image mask-rcnn's heads train on. Unset: by image_size, up to 512."""


class DetectorSettings(FrozenModel):
    backbone: str
    max_objects: int
    short_side: int | None = None
    channels: int = 0
    proposals: int = 0
    samples: int = 0
    fixed_norms: bool = False
    """True if batch norms keep their statistics, and the stem and first stage their weights."""


class DetectionRecipe(ImageRecipe):
    detector: DetectorSettings

    @property
    def info(self) -> DetectorInfo:
        return DETECTORS[self.architecture]

    @property
    def trains_batch_norms(self) -> bool:
        return not (self.frozen_backbone or self.detector.fixed_norms)

    def backbone(self) -> tuple[str, int]:
        return self.detector.backbone, self.info.stages

    def network(self) -> dict[str, Any]:
        settings = self.detector.model_dump(include={"backbone", "channels"})
        # The number of SSD's feature maps depends on the image's size.
        size = {} if self.info.masks else {"image_size": self.image_size}
        return {"model": self.architecture, **settings, **size}

    def describe_model(self) -> str:
        return f"{self.architecture} on {self.detector.backbone} at {self.image_size} pixels"


_RESNET18 = {"backbone": "resnet18", "weights": RESNET18_WEIGHTS}
_SMALL_DETECTOR = {"epochs": 10, "min_steps": _DEFAULTS.min_steps, "flip": True}
_MLPERF = {"optimizer": "momentum", "flip": True, "decay_at": [2 / 3, 5 / 6]}
_PRESETS: dict[str, Preset] = {
    "ssd-small": {
        "model": {"name": "ssd", **_RESNET18},
        "train": {**_SMALL_DETECTOR, "batch_size": 4},
    },
    "mask-rcnn-small": {
        "model": {"name": "mask-rcnn", **_RESNET18, "image_size": 320},
        "train": {**_SMALL_DETECTOR, "batch_size": 2},
    },
    "ssd": {
        "model": {"name": "ssd", "weights": "hf://timm/resnet34.a1_in1k"},
        "train": {
            **_MLPERF,
            "epochs": 64,
            "batch_size": 1024,
            "base_learning_rate": 0.02,
            "warmup_epochs": 3,
            "weight_decay": 5e-4,
            "decayed": "all",
            "min_crop_area": 0.09,
            "augment": "jitter",
        },
    },
    "mask-rcnn": {
        "model": {
            "name": "mask-rcnn",
            "weights": "hf://timm/resnet50.a1_in1k",
            "image_size": 1333,
            "short_side": 800,
        },
        "train": {
            **_MLPERF,
            "epochs": 12,
            "batch_size": 16,
            "base_learning_rate": 0.32,
            "warmup_epochs": 0.0676,  # 500 steps of COCO
            "decayed": "kernels",
            "bias_gradient": 2,
            "min_crop_area": 1,
        },
    },
}


class Detection(ImageTaskSpec):
    info = TaskInfo(
        name="detection",
        default_model="ssd",
        defaults=_DEFAULTS,
        metrics=("box_ap", "box_ap50", "mask_ap", "mask_ap50"),
        baseline="finding nothing",
        unit="images",
        labelled_unit="objects",
        typical_dataset=TypicalDataset(118_287, 5000, 165_000, classes=80),  # COCO
        reads_images=True,
        prediction_columns=("label", "score", "objects"),
        finds_objects=True,
        records_key_fields=("task", "class_ids", "masks"),
        report=(
            GroupTable(
                "By class",
                f"Recall and precision count boxes that score {DEFAULT_MIN_SCORE} or more, at an "
                "IoU of 0.5.",
                "Class",
                "Objects",
                {
                    **{"box_ap": "box AP", "box_ap50": "box AP50"},
                    **{"mask_ap": "mask AP", "mask_ap50": "mask AP50"},
                    **{"recall": "Recall", "precision": "Precision"},
                },
            ),
            DetailTable("COCO's figures", "A dash means that no object is of that size."),
            SampleGallery(
                "Predictions beside the truth",
                "The {count} validation images with the most mistakes. A confident false positive "
                "is often an object that was not annotated.",
                "image pairs",
            ),
        ),
    )
    models, presets = DETECTORS, _PRESETS
    Model, Train, recipe_class = DetectionModel, ImageTrainSpec, DetectionRecipe

    def apply_preset(self, preset: Preset, values: Mapping[str, Any]) -> dict[str, Any]:
        """A spec that names no model gets SSD on a small backbone, pretrained unless it says so."""
        merged = merge(preset, values)
        model = merged.get("model", {})
        if not isinstance(model, Mapping) or "name" in model:
            return merged
        backbone = model.get("backbone") or "resnet18"
        default = {"name": self.info.default_model, "weights": f"hf://timm/{backbone}.a1_in1k"}
        return {**merged, "model": {**default, **model, "backbone": backbone}}

    def check(self, model: DetectionModel, train: ImageTrainSpec) -> None:
        detector = DETECTORS[model.name]
        for key in () if detector.masks else ("short_side", "proposals", "samples", "channels"):
            if getattr(model, key) is not None:
                raise conflict(f"model.{key}", "it is for mask-rcnn. Remove the key.")
        if train.augment not in ("none", "jitter"):  # The others move pixels, but not the boxes.
            raise conflict("train.augment", "detection does not take it. Choose: none, jitter.")
        self.check_backbone(model, detector.min_image_size)

    def metrics_of(self, model: str) -> tuple[str, ...]:
        return self.info.metrics if DETECTORS[model].masks else self.info.metrics[:2]

    def weights_request(self, model: DetectionModel) -> WeightsRequest | None:
        if not model.weights:
            return None
        stages = DETECTORS[model.name].stages
        return WeightsRequest(model.weights, _backbone(model), "backbone", stages, takes_tf1=True)

    def defaults_for(self, model: ImageModelSpec, start: Start) -> TrainingDefaults:
        detector, defaults = DETECTORS[model.name], super().defaults_for(model, start)
        adamw_rate = detector.adamw_rate if start == "pretrained" else 1e-3
        return defaults._replace(adamw_rate=adamw_rate, sgd_rate=detector.sgd_rate)

    def resolve(
        self, model: DetectionModel, train: ImageTrainSpec, dataset: DatasetInfo
    ) -> DetectionRecipe:
        shared = self.image_recipe(model.name, model, train, dataset)
        # In whole hundreds, so that one more crowded image seldom changes the network's shapes.
        enough = 100 * math.ceil(max(1, dataset.image_stats.most_objects) / 100)
        backbone, max_objects = _backbone(model), model.max_objects or min(enough, MAX_OBJECTS)
        settings = DetectorSettings(backbone=backbone, max_objects=max_objects)
        if DETECTORS[model.name].masks:
            # The paper samples 512 regions at 800 pixels. A smaller image has fewer distinct ones.
            share = min(1.0, shared.image_size / 800) ** 2
            samples = max(64, 1 << int(math.log2(512 * share)))
            settings = DetectorSettings(
                backbone=backbone,
                max_objects=max_objects,
                short_side=model.short_side,
                channels=model.channels or (256 if RESNETS[backbone].bottleneck else 128),
                proposals=model.proposals or min(1000, 4 * samples),
                samples=model.samples or samples,
                fixed_norms=bool(model.weights),  # A batch is too small to estimate them from.
            )
        return DetectionRecipe(**dict(shared), detector=settings)

    def format_prediction(self, prediction: Prediction, min_score: float) -> str:
        counts = Counter(
            detected.label for detected in prediction.objects or () if detected.score >= min_score
        )
        objects = join_some((f"{count} {label}" for label, count in counts.most_common()), 10)
        objects = objects or f"nothing with a score of {min_score:g} or more"
        drawing = f"; drawn in {prediction.drawing}" if prediction.drawing else ""
        return f"{prediction.input}: {objects}{drawing}"

    def vertex_metrics(self, evaluation: EvalMetrics) -> tuple[str, dict[str, Any]]:
        return "image_object_detection", {
            "evaluatedBoundingBoxCount": sum(row.examples for row in evaluation.per_class),
            "boundingBoxMeanAveragePrecision": evaluation.metrics["box_ap"],
        }


def _backbone(model: DetectionModel) -> str:
    return model.backbone or DETECTORS[model.name].backbone


TASK = Detection()
