"""The spec keys that all tasks on images share."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tpuline.specs.addresses import FileLocation, in_bucket
from tpuline.specs.data import SplitDataSpec
from tpuline.specs.fields import DropRate, Section, conflict
from tpuline.specs.model import HUB_NAME, RESNET18_WEIGHTS, BaseModelSpec
from tpuline.specs.train import MAX_EPOCHS, BaseTrainSpec

Augment = Literal["none", "jitter", "autoaugment", "randaugment"]


class ImageColumns(Section):
    path: str | None = None
    """The column of image paths. In TFRecords, the feature that holds the image."""
    label: str | None = None
    """The column of classes. In TFRecords, the feature that holds the class's number."""
    split: str | None = None
    """The column that says train, validation or test."""


class BeamSpec(Section):
    """Decode and write on Apache Beam instead of this machine's cores. The shards are the same."""

    runner: Literal["FnApiRunner", "DataflowRunner"]
    """FnApiRunner stays on this machine."""
    staging: FileLocation | None = None
    """A folder that the workers and this machine can all write to. Dataflow needs gs://."""
    options: tuple[str, ...] = ()
    """Beam's own flags, such as --project=my-project."""

    @model_validator(mode="after")
    def _dataflow_can_start(self) -> Self:
        if self.runner != "DataflowRunner":
            return self
        if not in_bucket(self.staging or ""):
            raise conflict(
                "staging", "Dataflow's workers need a bucket. Give gs://my-bucket/staging."
            )
        flags = {option.partition("=")[0] for option in self.options}
        for flag in ("--project", "--region"):
            if flag not in flags:
                raise conflict("options", f"Dataflow needs {flag}. Add {flag}=... to the list.")
        if not flags & {"--sdk_container_image", "--extra_package"}:
            raise conflict(
                "options",
                "Dataflow's workers need tpuline. Add --sdk_container_image= with an image that "
                "has it, or --extra_package= with its wheel.",
            )
        return self


class ImageDataSpec(SplitDataSpec):
    images: FileLocation | None = None
    """The folder of the images that labels or annotations name. Unset: looked for near them."""
    validation_images: FileLocation | None = None
    """The folder of the images that the validation annotations name. Unset: as `images`."""
    columns: ImageColumns = ImageColumns()
    group: str | None = Field(default=None, min_length=1)
    """Keeps related images in one split: a column, or a pattern with (brackets) on the path."""
    first_label: int | None = Field(default=None, ge=0, le=1)
    """The label of the first class in existing records. Unset: worked out from the records."""
    classes: int | None = Field(default=None, ge=2, le=1_000_000)
    """The number of classes in existing records. Unset: up to the highest label."""
    duplicates: Literal["near", "exact"] = "near"
    """Which images count as copies. Use `exact` for a fixed camera, whose images all look alike."""
    similar_classes: Literal["refuse", "keep"] = "refuse"
    """`keep` allows classes such as Cat beside cat, 007 beside 7, or `a b` beside a and b."""
    max_side: int | None = Field(default=None, ge=8)
    """Shrink images whose long side has more pixels than this. Unset: keep their size."""
    beam: BeamSpec | None = None


class ImageModelSpec(BaseModelSpec):
    weights: str | None = None
    """hf://owner/name, a file, or a tpuline export. For Keras's networks also imagenet."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """The side of the square that the network sees. Unset: the size it was designed for."""
    freeze: Literal["none", "backbone"] = "none"
    """`backbone` trains only the head."""
    norm_momentum: DropRate | None = None
    """The momentum of every batch norm. Unset: the network's own."""
    norm_epsilon: float | None = Field(default=None, gt=0)
    """The epsilon of every batch norm. Unset: the network's own."""

    @field_validator("weights")
    @classmethod
    def _hub_name_or_file(cls, value: str | None) -> str | None:
        if value is None or value.casefold() == "none":
            return None
        if "://" in value and not HUB_NAME.fullmatch(value) and not in_bucket(value):
            raise ValueError(_unknown_weights(value))
        return value


def _unknown_weights(weights: str) -> str:
    return (
        f"'{weights}' is neither a hub name nor a local file. Write it as {RESNET18_WEIGHTS}, or "
        "give the path of a .safetensors file."
    )


class ImageTrainSpec(BaseTrainSpec):
    unfreeze_after: float | None = Field(default=None, gt=0, le=MAX_EPOCHS)
    """The number of epochs after which a frozen backbone trains too."""
    unfrozen_learning_rate: float | None = Field(default=None, gt=0)
    """The peak rate once the backbone trains. Unset: the default for a pretrained network."""
    min_crop_area: float | None = Field(default=None, gt=0, le=1)
    """The smallest share that a random crop keeps; 1 is no crop. Unset: 0.5, or 1 (frozen ViT)."""
    flip: bool = False
    """Mirror half the training images. It suits most photos, but not digits, text or arrows."""
    augment: Augment = "none"
    """`jitter` changes colours. The others are policies of colour changes and distortions."""
    augment_layers: int = Field(default=2, ge=1, le=10)
    """How many operations RandAugment applies to an image."""
    augment_magnitude: float = Field(default=10, ge=0, le=30)
    """The strength of RandAugment's operations."""

    @model_validator(mode="after")
    def _unfreezing_is_set(self) -> Self:
        if self.unfrozen_learning_rate and not self.unfreeze_after:
            raise conflict("unfrozen_learning_rate", "it needs train.unfreeze_after. Add that.")
        return self
