"""The spec's `export` section, and the files of the formats other than the SavedModel."""

from typing import Annotated

from pydantic import Field, field_validator

from tpuline.specs.fields import FrozenModel, Section, one_of

FORMATS = ("onnx", "litert")
CALIBRATION_IMAGES = 100


class ExportSpec(Section):
    """What to write beside the SavedModel."""

    formats: tuple[Annotated[str, one_of(FORMATS)], ...] = Field(
        default=(), json_schema_extra={"examples": [list(FORMATS)]}
    )
    """For a classifier: onnx, and litert, which also gives an int8 form."""

    @field_validator("formats", mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        """Also takes `onnx, litert` without brackets, and LiteRT's former name."""
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(words, list | tuple):
            return value
        return sorted({str(word).lower().replace("tflite", "litert") for word in words})


class FormatFile(FrozenModel):
    """A file of an export that was run in its own runtime."""

    format: str
    name: str
    bytes: int
    int8: str | None = None
    """How an int8 form finds its activations' ranges: `calibrated`, or `dynamic` for each image."""
    metrics: dict[str, float | None] | None = None
    """An int8 form's scores on the validation split. The others have the evaluated model's."""
