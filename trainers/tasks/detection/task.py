"""Builds, trains, evaluates and exports a detector, and predicts with its export."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tpuline.specs.dataset import Split
from tpuline.specs.manifests import Metrics, Records
from tpuline.specs.predictions import NOT_A_NUMBER, DetectedObject, Prediction
from tpuline.specs.progress import Progress, ProgressEvent
from tpuline.specs.tasks.detection import DetectionRecipe
from tpuline.trainers import input_pipeline
from tpuline.trainers.backbones import load_by_name
from tpuline.trainers.engines.tensorflow_engine import forward_step
from tpuline.trainers.tasks import (
    Champion,
    EvalOutput,
    ExportPredictor,
    ExportRunner,
    KerasPredictor,
    Predictor,
    TaskModel,
)
from tpuline.trainers.tasks.detection import export_check, inputs, preprocessing, signatures
from tpuline.trainers.tasks.detection.detections import ImageDetections
from tpuline.trainers.tasks.detection.error_analysis import analyse_errors
from tpuline.trainers.tasks.detection.ground_truth import read_ground_truth
from tpuline.trainers.tasks.detection.mask_rcnn import MaskRcnn
from tpuline.trainers.tasks.detection.metrics import compute_metrics, metric_names
from tpuline.trainers.tasks.detection.model import Detector, DetectorConfig
from tpuline.trainers.tasks.detection.results import Results
from tpuline.trainers.tasks.detection.ssd import Ssd
from tpuline.trainers.tasks.detection.warm_start import class_rows
from tpuline.trainers.warm_start import copy_weights, match_names
from tpuline.trainers.weights.model_init import ModelInit
from tpuline.trainers.weights.pretrained import Pretrained
from tpuline.trainers.workload import SINGLE_HOST, Batch, Workload

_DETECTORS: dict[str, type[Detector]] = {"ssd": Ssd, "mask-rcnn": MaskRcnn}
_CHECKED_EXAMPLES, _SERVING_BATCH_SIZE = 32, 8
_MAX_BATCH_PIXELS = 2 << 20


class DetectionTask(TaskModel):
    Results = Results

    def build(
        self, recipe: DetectionRecipe, classes: int, init: ModelInit | None = None
    ) -> Detector:
        config = DetectorConfig(recipe=recipe, classes=classes)
        if not isinstance(init, Pretrained):
            return _DETECTORS[recipe.architecture](config)
        config.normalisation = init.normalisation
        config.first_projection = init.architecture.first_projection
        config.same_pooling = init.architecture.same_pooling
        model = _DETECTORS[recipe.architecture](config)
        load_by_name(model.body, init.layers(recipe.info.stages))
        return model

    def workload(
        self, folder: Path, records: Records, recipe: DetectionRecipe, init: ModelInit | None
    ) -> Workload:
        with_masks, classes = recipe.info.masks, records.classes
        truth = functools.cache(
            lambda: read_ground_truth(folder, records, "validation", with_masks)
        )

        def reduce_metrics(batches: Iterable[Any]) -> Metrics:
            by_position = {n: image.to_list() for n, image in _unbatch(batches, classes)}
            detections = [by_position[n] for n in range(len(truth()))]
            return compute_metrics(truth(), detections, classes, with_masks)[0].metrics

        return Workload(
            build=self.seeded_build(recipe, len(classes), init),
            freeze=Detector.freeze,
            loss=lambda losses, _: (ops.sum(losses), ops.sum(ops.ones_like(losses))),
            eval_step=lambda outputs, targets: (outputs, targets),
            reduce_metrics=reduce_metrics,
            metrics=metric_names(with_masks),
            batches=functools.partial(inputs.training_batches, folder, records, recipe),
            validation=functools.partial(
                inputs.eval_batches, folder, records, "validation", recipe
            ),
        )

    def warm_start(
        self, model: Detector, champion: Champion, folder: Path, records: Records
    ) -> None:
        sources = match_names(champion.classes, records.classes)
        copy_weights(champion.model, model, class_rows(model, sources, len(champion.classes)))

    def batch_shapes(
        self, recipe: DetectionRecipe, classes: int, eval_batch_size: int
    ) -> tuple[Batch, Batch]:
        names = tuple(map(str, range(classes)))
        records = Records(task=recipe.task, key="", classes=names, examples={}, shards=())
        parse = inputs.training_parser(records, recipe, SINGLE_HOST)
        train = (
            tf.data.Dataset.from_tensors(b"").enumerate().map(parse).batch(recipe.batch_size, True)
        )
        padding = tf.data.Dataset.from_tensors(inputs.padding_example(recipe))
        return train.element_spec, padding.batch(eval_batch_size, True).element_spec

    def evaluate(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> EvalOutput:
        summaries, detections, with_masks = [], [], False
        for n, image in enumerate(_detect_all(predictor, folder, records, split)):
            if n < _CHECKED_EXAMPLES:
                summaries.append(export_check.summarise(image, predictor.classes))
            with_masks = records.masks and image.masks is not None
            detections.append((image if with_masks else image._replace(masks=None)).to_list())
            progress(ProgressEvent(f"evaluating {split}", n + 1, records.examples[split], "images"))
        input_pipeline.check_example_count(len(detections), folder, records, split)
        truth = read_ground_truth(folder, records, split, with_masks)
        metrics, mistakes, results = compute_metrics(truth, detections, records.classes, with_masks)
        analyse = functools.partial(analyse_errors, truth, detections, mistakes, folder, records)
        return EvalOutput(metrics, np.stack(summaries), analyse, results)

    def export(
        self,
        predictor: KerasPredictor,
        folder: Path,
        records: Records,
        destination: Path,
    ) -> None:
        signatures.write_saved_model(predictor.model, predictor.trained, destination)

    def check_export(
        self,
        predictor: ExportPredictor,
        expected: np.ndarray,
        folder: Path,
        records: Records,
        progress: Progress,
    ) -> float | None:
        summaries = []
        images = inputs.encoded_images(folder, records, "validation").take(len(expected))
        for batch in images.batch(_SERVING_BATCH_SIZE):
            for image in signatures.run_export(predictor.runner, batch):
                summaries.append(export_check.summarise(image, predictor.classes))
            progress(ProgressEvent("checking", len(summaries), len(expected), "images"))
        return export_check.require_match(np.stack(summaries), expected)

    def predict(
        self, runner: ExportRunner, names: Sequence[str], inputs: Sequence[bytes]
    ) -> Iterator[Prediction]:
        ids = dict(zip(runner.info.classes, runner.info.class_ids, strict=True))
        for name, image in zip(names, signatures.run_export(runner, inputs), strict=True):
            if (detections := image.to_list()) is None:
                yield Prediction(input=name, error=NOT_A_NUMBER)
                continue
            objects = [DetectedObject(**d._asdict(), category_id=ids[d.label]) for d in detections]
            label, score = detections[0][:2] if detections else (None, None)
            yield Prediction(input=name, label=label, score=score, objects=tuple(objects))


def _detect_all(
    predictor: Predictor, folder: Path, records: Records, split: Split
) -> Iterator[ImageDetections]:
    """Each image's detections, in the order of the records."""
    if isinstance(predictor, ExportPredictor):
        names = dict(zip(predictor.runner.info.classes, predictor.classes, strict=True))
        for batch in inputs.encoded_images(folder, records, split).batch(_SERVING_BATCH_SIZE):
            for image in signatures.run_export(predictor.runner, batch):
                yield image._replace(labels=[names.get(label, label) for label in image.labels])
        return
    forward, recipe = forward_step(predictor.model), predictor.trained.recipe_as(DetectionRecipe)
    max_size = max(1, _MAX_BATCH_PIXELS // preprocessing.input_side(recipe) ** 2)
    size = min(predictor.batch_size, max_size)
    batches = inputs.eval_batches(folder, records, split, recipe, SINGLE_HOST, size)
    outputs = (tf.nest.map_structure(np.asarray, (forward(x), targets)) for x, targets in batches)
    yield from (image for _, image in _unbatch(outputs, predictor.classes))


def _unbatch(
    batches: Iterable[Any], classes: Sequence[str]
) -> Iterator[tuple[int, ImageDetections]]:
    """Each image's position and detections, from a Keras model's outputs and the batch targets."""
    for outputs, (positions, sizes) in batches:
        boxes = outputs["boxes"] * np.tile(sizes, 2).astype(np.float32)[:, None]
        in_pixels = {**outputs, "boxes": boxes, "image_size": sizes}
        for row in np.flatnonzero(positions >= 0).tolist():
            labels = [classes[index] for index in outputs["classes"][row]]
            yield int(positions[row]), ImageDetections.from_batch(in_pixels, row, labels)


TASK = DetectionTask()
