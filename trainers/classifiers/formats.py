"""A classifier as ONNX and LiteRT files. Each takes pixels, and is checked in its own runtime."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.errors import InvalidInputError, TpulineError, first_line
from tpuline.specs.export import CALIBRATION_IMAGES, FormatFile
from tpuline.specs.manifests import EvalMetrics, ServingInfo, TrainedModel
from tpuline.specs.progress import Notice, ProgressEvent
from tpuline.storage.atomic import write_text
from tpuline.trainers.classifiers import inputs
from tpuline.trainers.classifiers.preprocessing import eval_crop
from tpuline.trainers.export import converters
from tpuline.trainers.export.converters import Network, Runtime
from tpuline.trainers.tasks import ExportPredictor, FormatRequest, TaskModel

DESCRIPTION_FILE, INT8_FILE = "model.json", "model.int8.tflite"
_FLOAT_FILES = {
    "onnx": ("model.onnx", converters.write_onnx, converters.load_onnx),
    "litert": ("model.tflite", converters.write_litert, converters.load_litert),
}
# As for the SavedModel, with room for another runtime's approximations.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-2, 1e-4
# How much of the task's first metric an int8 form may lose.
_MAX_INT8_LOSS = 0.02


def require_convertible(
    model: keras.Model, recipe: ClassifierRecipe, formats: Sequence[str]
) -> None:
    """Convert and run the untrained network, so that an op which a format lacks shows early."""
    size = recipe.image_size
    with tempfile.TemporaryDirectory(prefix="tpuline-") as scratch:
        for kind in formats:
            name, write, load = _FLOAT_FILES[kind]
            try:
                write(lambda pixels: model(pixels, training=False), size, Path(scratch, name))
                load(Path(scratch, name))(np.zeros((1, size, size, 3), np.float32))
            except Exception as error:  # Each converter and runtime has errors of its own.
                raise InvalidInputError(
                    f"export.formats: {recipe.architecture} cannot be written as {kind} "
                    f"({converters.describe_failure(error)}). Remove {kind}, or change the network."
                ) from error


@dataclass(frozen=True)
class FormatWriter:
    task: TaskModel
    request: FormatRequest
    network: Network
    """From pixels to probabilities."""
    multi_hot: bool

    @property
    def _trained(self) -> TrainedModel:
        return self.request.predictor.trained

    @property
    def _recipe(self) -> ClassifierRecipe:
        return self._trained.recipe_as(ClassifierRecipe)

    def write(self, destination: Path) -> Iterator[FormatFile]:
        write_text(destination / DESCRIPTION_FILE, json.dumps(self._description(), indent=2))
        for kind in self.request.formats:
            name, write, load = _FLOAT_FILES[kind]
            self.request.progress(ProgressEvent(f"writing {name}", 0, 1, "files"))
            try:
                write(self.network, self._recipe.image_size, destination / name)
                runtime = load(destination / name)
            except Exception as error:  # Each converter and runtime has errors of its own.
                raise TpulineError(
                    f"{name} could not be written ({first_line(error)}). Remove {kind} from "
                    "export.formats and run again; the trained model will be reused."
                ) from error
            self._require_match(name, runtime)
            yield FormatFile(format=kind, name=name, bytes=(destination / name).stat().st_size)
        if "litert" in self.request.formats:
            yield from self._write_int8(destination / INT8_FILE)

    def _description(self) -> dict[str, Any]:
        recipe, trained = self._recipe, self._trained
        return {
            "format_version": 1,
            "task": recipe.task,
            "input": converters.INPUT,
            "layout": "NHWC",
            "channels": "RGB",
            "dtype": "float32",
            "range": [0, 255],
            "size": recipe.image_size,
            "centre_crop": None if recipe.whole_image else recipe.centre_crop,
            "resize": "bicubic",
            "antialias": recipe.preprocessing != "paper",
            "output": converters.OUTPUT,
            "labels": trained.classes,
            "thresholds": trained.thresholds or None,
        }

    def _require_match(self, name: str, runtime: Runtime) -> None:
        request = self.request
        examples = inputs.encoded_examples(
            request.folder, request.records, "validation", multi_hot=self.multi_hot
        )
        for number, (wanted, (file, _)) in enumerate(zip(request.expected, examples, strict=False)):
            [actual] = runtime(eval_crop(file, self._recipe).numpy()[None])
            tolerances = _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE
            if not np.allclose(actual, wanted, *tolerances, equal_nan=True):
                raise TpulineError(
                    f"{name} disagrees with the evaluated model on validation example {number}, "
                    f"by {np.abs(actual - wanted).max():.4f}. It cannot be promoted. Remove it "
                    "from export.formats and run again; the trained model will be reused."
                )

    def _write_int8(self, path: Path) -> Iterator[FormatFile]:
        """Fixed ranges suit accelerators, but ruin a network whose activations have outliers."""
        evaluated = self.request.evaluated
        metric, score = next(iter(evaluated.metrics.items()))
        floor = (score or 0) - max(_MAX_INT8_LOSS, 1.001 / evaluated.evaluated)
        for method, images in (("calibrated", self._calibration_images), ("dynamic", None)):
            self.request.progress(ProgressEvent(f"writing {path.name}", 0, 1, "files"))
            try:
                converters.write_int8(self.network, self._recipe.image_size, path, images)
                metrics = self._evaluate(converters.load_litert(path)).metrics
            except (RuntimeError, ValueError, converters.ConverterError) as error:
                problem = f"cannot be made ({converters.describe_failure(error)})"
            else:
                if (metrics[metric] or 0) >= floor:
                    size = path.stat().st_size
                    yield FormatFile(
                        format="litert", name=path.name, bytes=size, int8=method, metrics=metrics
                    )
                    return
                problem = f"scores {metric} {metrics[metric] or 0:.4f} against {score:.4f}"
            instead = (
                "Its ranges are left to be found for each image." if images else "It is left out."
            )
            self.request.notify(Notice(f"With {method} ranges, {path.name} {problem}. {instead}"))
        path.unlink(missing_ok=True)

    def _calibration_images(self) -> Iterator[np.ndarray]:
        """Training images from all through the shards, since a user's own may be sorted."""
        records = self.request.calibration
        step = max(1, sum(shard.examples for shard in records.shards) // CALIBRATION_IMAGES)
        examples = inputs.encoded_examples(
            self.request.folder, records, "train", multi_hot=self.multi_hot
        )
        for file, _ in itertools.islice(examples.shard(step, 0), 2 * CALIBRATION_IMAGES):
            yield eval_crop(file, self._recipe).numpy()

    def _evaluate(self, runtime: Runtime) -> EvalMetrics:
        request, trained = self.request, self._trained
        crop = tf.function(lambda file: eval_crop(file, self._recipe), autograph=False)
        predictor = ExportPredictor(_PixelRunner(trained, crop, runtime), trained.classes)
        return self.task.evaluate(
            predictor, request.folder, request.records, "validation", request.progress
        ).metrics


class _PixelRunner:
    """An `ExportRunner` with just the outputs that evaluation reads."""

    def __init__(
        self, trained: TrainedModel, crop: Callable[[tf.Tensor], tf.Tensor], runtime: Runtime
    ) -> None:
        self.info = ServingInfo(task=trained.recipe.task, classes=trained.classes)
        self._thresholds, self._crop, self._runtime = trained.thresholds, crop, runtime

    def __call__(self, inputs: Any) -> dict[str, np.ndarray]:
        probabilities = self._runtime(np.stack([self._crop(file) for file in inputs]))
        return {
            "probabilities": probabilities,
            "thresholds": np.array([self._thresholds], np.float32),
        }

    def run(self, signature: str, /, **inputs: object) -> dict[str, np.ndarray]:
        return self(*inputs.values())
