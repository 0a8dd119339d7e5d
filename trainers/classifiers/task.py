"""The `TaskModel` base of tasks that label whole images."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tpuline.specs.architectures import BACKBONES, ResNet, VisionTransformer
from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.dataset import Split
from tpuline.specs.export import FormatFile
from tpuline.specs.image_task import PHOTO_SIZE
from tpuline.specs.manifests import EvalMetrics, Metrics, Records, TrainedModel
from tpuline.specs.predictions import NOT_A_NUMBER, Prediction
from tpuline.specs.progress import Progress, ProgressEvent
from tpuline.trainers import input_pipeline
from tpuline.trainers.classifiers import inputs, network, signatures
from tpuline.trainers.classifiers.calibration import calibrate
from tpuline.trainers.classifiers.features import FeatureExtractor, Images
from tpuline.trainers.classifiers.formats import FormatWriter, require_convertible
from tpuline.trainers.classifiers.head_training import on_features
from tpuline.trainers.classifiers.mistakes import Mistake, analyse_errors
from tpuline.trainers.classifiers.warm_start import carry_over
from tpuline.trainers.engines.tensorflow_engine import forward_step
from tpuline.trainers.example_results import ExampleResults
from tpuline.trainers.tasks import (
    Champion,
    EvalOutput,
    ExportMismatchError,
    ExportPredictor,
    ExportRunner,
    FormatRequest,
    KerasPredictor,
    Predictor,
    TaskModel,
)
from tpuline.trainers.weights.model_init import ModelInit
from tpuline.trainers.workload import Batch, Finished, InputContext, Workload

Arrays = dict[str, np.ndarray]
# Evaluation keeps this many outputs, to check the export against.
_CHECKED_EXAMPLES = 32
_SERVING_BATCH, _FEATURE_BATCH = 16, 1_024
# Batch shapes change the order of float sums. A wrong crop or normalisation differs far more.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-2, 1e-5


class Accumulator(Protocol):
    """Collects one model's predictions on one split."""

    mistakes: list[Mistake]

    def add_outputs(self, outputs: Arrays, labels: np.ndarray) -> None: ...

    def metrics(self) -> EvalMetrics: ...

    def results(self) -> ExampleResults: ...


class Objective(Protocol):
    """A task's loss and metrics during training."""

    metrics: tuple[str, ...]

    def loss(self, logits: Any, labels: Any) -> tuple[Any, Any]:
        """On the devices: the summed loss, and the batch size."""

    def mean_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float) -> float: ...

    def reduce(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Metrics:
        """The `metrics` of the validation split, from each batch's logits and labels."""

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
        """`TrainedModel.thresholds`, from the validation images."""


class ClassifierTask(TaskModel):
    multi_hot: bool
    """True if an image's labels are a row of zeros and ones, and not one class index."""
    Objective: Callable[[ClassifierRecipe, Records], Objective]
    Accumulator: Callable[[Sequence[str], Sequence[str]], Accumulator]
    """It takes the data's classes, and the model's."""

    @abstractmethod
    def outputs(self, trained: TrainedModel, logits: tf.Tensor) -> signatures.Outputs:
        """The export's outputs: `labels`, their `scores`, all `probabilities`, and any others."""

    @abstractmethod
    def prediction(self, name: str, outputs: Arrays, classes: Sequence[str]) -> Prediction:
        """One image's `outputs`, as `predict` gives them."""

    def build(
        self, recipe: ClassifierRecipe, classes: int, init: ModelInit | None = None
    ) -> keras.Model:
        return network.build_classifier(recipe, classes, init)

    def workload(
        self, folder: Path, records: Records, recipe: ClassifierRecipe, init: ModelInit | None
    ) -> Workload:
        objective, multi_hot = self.Objective(recipe, records), self.multi_hot
        architecture = BACKBONES.get(recipe.architecture)

        def validation(context: InputContext, size: int) -> Iterable[Batch]:
            split: Split = "validation"
            batches = inputs.eval_batches(folder, records, split, recipe, size, context, multi_hot)
            return ((pixels, (labels, mask)) for pixels, labels, mask in batches)

        def finish(model: keras.Model, outputs: Sequence[Any], _: Path) -> Finished:
            logits, labels = map(np.concatenate, zip(*_unpadded(outputs), strict=True))
            temperature = None
            if architecture and np.isfinite(logits).all():  # A user's own network is left as it is.
                temperature = calibrate(
                    model, logits, lambda scaled, s: objective.mean_loss(scaled, labels, s)
                )
            thresholds = objective.thresholds(logits / (temperature or 1), labels)
            return Finished(model, temperature, thresholds)

        return Workload(
            build=self.seeded_build(recipe, len(records.classes), init),
            freeze=network.freeze_backbone,
            loss=objective.loss,
            eval_step=lambda logits, targets: (logits, *targets),
            reduce_metrics=lambda outputs: objective.reduce(_unpadded(outputs)),
            metrics=objective.metrics,
            batches=functools.partial(
                inputs.training_batches, folder, records, recipe, multi_hot=multi_hot
            ),
            validation=validation,
            finish=finish if architecture or multi_hot else None,
            cpu_bfloat16=isinstance(architecture, ResNet | VisionTransformer)
            and recipe.image_size >= PHOTO_SIZE,
            prepare=functools.partial(on_features, folder, records, recipe, multi_hot),
        )

    def warm_start(
        self, model: keras.Model, champion: Champion, folder: Path, records: Records
    ) -> None:
        carry_over(model, champion, records.classes)

    def batch_shapes(
        self, recipe: ClassifierRecipe, classes: int, eval_batch_size: int
    ) -> tuple[Batch, Batch]:
        def labels(size: int, as_rows: bool) -> tf.TensorSpec:
            return spec((size, classes), tf.float32) if as_rows else spec((size,), tf.int32)

        spec, image = tf.TensorSpec, (recipe.image_size, recipe.image_size, 3)
        size, eval_size = recipe.batch_size, eval_batch_size
        batch = spec((size, *image), tf.uint8), labels(size, self.multi_hot or bool(recipe.mixup))
        targets = labels(eval_size, self.multi_hot), spec((eval_size,), tf.bool)
        return batch, (spec((eval_size, *image)), targets)

    def evaluate(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> EvalOutput:
        accumulator = self.Accumulator(records.classes, predictor.classes)
        first_outputs: list[np.ndarray] = []
        distances: list[float] = []
        done = 0
        for outputs, labels in self._run(predictor, folder, records, split, progress):
            accumulator.add_outputs(outputs, labels)
            first_outputs.extend(outputs["probabilities"][: _CHECKED_EXAMPLES - len(first_outputs)])
            distances.extend(outputs.get("distance", ()))
            done += len(labels)
            progress(ProgressEvent(f"evaluating {split}", done, records.examples[split], "images"))
        input_pipeline.check_example_count(done, folder, records, split)
        return EvalOutput(
            accumulator.metrics(),
            np.stack(first_outputs),
            functools.partial(analyse_errors, accumulator.mistakes, folder, records),
            accumulator.results(),
            np.array(distances) if distances else None,
        )

    def _run(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> Iterator[tuple[Arrays, np.ndarray]]:
        """Each batch's outputs, as the export names them, and its true labels."""
        examples = inputs.encoded_examples(folder, records, split, multi_hot=self.multi_hot)
        if isinstance(predictor, ExportPredictor):
            for files, labels in examples.batch(_SERVING_BATCH).prefetch(2):
                yield predictor.runner(files), labels.numpy()
            return
        recipe = predictor.trained.recipe_as(ClassifierRecipe)
        outputs = functools.partial(self.outputs, predictor.trained)
        if predictor.trained.analysis:
            backbone, images = (
                network.split_network(predictor.model).backbone,
                Images.read(examples),
            )
            extractor = FeatureExtractor.local(backbone, recipe, predictor.feature_cache)
            features = extractor.features(images, progress)
            from_features = signatures.feature_outputs(predictor, outputs)
            for start in range(0, len(features), _FEATURE_BATCH):
                rows = slice(start, start + _FEATURE_BATCH)
                yield _arrays(from_features(features[rows])), images.labels[rows]
            return
        forward, size = forward_step(predictor.model), predictor.batch_size
        batches = inputs.eval_batches(
            folder, records, split, recipe, size, multi_hot=self.multi_hot
        )
        for pixels, labels, mask in batches:
            yield _arrays(outputs(forward(pixels)[mask])), labels[mask].numpy()

    def export(
        self, predictor: KerasPredictor, folder: Path, records: Records, destination: Path
    ) -> None:
        outputs = functools.partial(self.outputs, predictor.trained)
        signatures.write_saved_model(predictor, outputs, destination)

    def export_formats(self, request: FormatRequest, destination: Path) -> Iterator[FormatFile]:
        model, trained = request.predictor.model, request.predictor.trained

        def probabilities(pixels: tf.Tensor) -> tf.Tensor:
            return self.outputs(trained, model(pixels, training=False))["probabilities"]

        return FormatWriter(self, request, probabilities, self.multi_hot).write(destination)

    def require_formats(self, model: keras.Model, recipe: Any, formats: Sequence[str]) -> None:
        require_convertible(model, recipe, formats)

    def check_export(
        self,
        predictor: ExportPredictor,
        expected: np.ndarray,
        folder: Path,
        records: Records,
        progress: Progress,
    ) -> float | None:
        classes = predictor.classes
        examples = inputs.encoded_examples(folder, records, "validation", multi_hot=self.multi_hot)
        differences: list[float] = []
        for files, _ in examples.take(len(expected)).batch(_SERVING_BATCH):
            exported = predictor.runner(files)
            for labels, scores, actual in zip(
                exported["labels"], exported["scores"], exported["probabilities"], strict=True
            ):
                wanted, label = expected[len(differences)], labels[0].decode()
                # Compare the top label by its probability, so that a near tie may fall either way.
                probability = wanted[classes.index(label)] if label in classes else -1.0
                if self.multi_hot:  # The likeliest class may be below its threshold.
                    label_fits = not label or _close(scores[0], probability)
                else:
                    label_fits = _close(probability, wanted.max())
                if not (_close(actual, wanted) and label_fits):
                    raise ExportMismatchError(
                        f"validation example {len(differences)}: it gives "
                        f"{label or 'no label'} at {scores[0]:.4f}, and evaluation gave "
                        f"{classes[wanted.argmax()]} at {wanted.max():.4f}"
                    )
                differences.append(np.abs(actual - wanted).max())
            progress(ProgressEvent("checking", len(differences), len(expected), "images"))
        assert len(differences) == len(expected)
        return float(max(differences)) if np.isfinite(differences).all() else None

    def predict(
        self, runner: ExportRunner, names: Sequence[str], inputs: Sequence[bytes]
    ) -> Iterator[Prediction]:
        batch = runner(inputs)
        for n, name in enumerate(names):
            outputs = {key: values[n] for key, values in batch.items()}
            if not np.isfinite(outputs["probabilities"]).all():
                yield Prediction(input=name, error=NOT_A_NUMBER)
                continue
            unfamiliar = bool(outputs["unfamiliar"]) if "unfamiliar" in outputs else None
            prediction = self.prediction(name, outputs, runner.info.classes)
            yield prediction.model_copy(update={"unfamiliar": unfamiliar})


def _unpadded(outputs: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((logits[mask], labels[mask]) for logits, labels, mask in outputs)


def _arrays(outputs: signatures.Outputs) -> Arrays:
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def _close(actual: np.ndarray | float, wanted: np.ndarray | float) -> bool:
    # A model that gives NaN is exported faithfully; refusing it is the gate's job.
    return np.allclose(actual, wanted, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)
