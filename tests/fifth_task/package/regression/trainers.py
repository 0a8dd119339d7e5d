"""The network, its metric and its export."""

import itertools
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tpuline.specs.manifests import EvalMetrics, ServingInfo
from tpuline.specs.predictions import Prediction
from tpuline.trainers import input_pipeline
from tpuline.trainers.export.saved_model import write_signatures
from tpuline.trainers.tasks import (
    ErrorAnalysis,
    EvalOutput,
    ExportMismatchError,
    KerasPredictor,
    TaskModel,
)
from tpuline.trainers.workload import Workload


class Results(NamedTuple):
    predicted: np.ndarray
    actual: np.ndarray

    def metric(self, name, kept):
        return float(1 + self.by_example(name)[kept].mean() / self.actual[kept].var())

    def by_example(self, name):
        return -np.square(self.predicted - self.actual)

    def by_class(self, kept):
        return {}


def read_split(folder, records, split):
    shapes = {"x": (records.stats.features,), "y": ()}
    features = {name: tf.io.FixedLenFeature(shape, tf.float32) for name, shape in shapes.items()}
    rows = tf.io.parse_example(list(input_pipeline.in_order(folder, records, split)), features)
    return rows["x"].numpy(), rows["y"].numpy()


def run(predictor, x):
    if isinstance(predictor, KerasPredictor):
        return predictor.model(x).numpy()[:, 0]
    return predictor.runner([",".join(map(str, row)) for row in x])["value"]


class Regression(TaskModel):
    Results = Results

    def build(self, recipe, classes, init=None):
        return keras.Sequential([keras.Input((recipe.features,)), keras.layers.Dense(1)])

    def workload(self, folder, records, recipe, init):
        def batches(context, first_step):
            x, y = read_split(folder, records, "train")
            for step in itertools.count(first_step):
                rows = np.random.default_rng([recipe.seed, step]).choice(len(x), recipe.batch_size)
                yield x[rows], y[rows]

        def reduce_metrics(outputs):
            [(predicted, actual)] = outputs
            return {"r2": Results(predicted, actual).metric("r2", ...)}

        return Workload(
            build=self.seeded_build(recipe, 0, init),
            loss=lambda out, y: (ops.sum(ops.square(out[:, 0] - y)), ops.sum(ops.ones_like(y))),
            eval_step=lambda out, y: (out[:, 0], y),
            reduce_metrics=reduce_metrics,
            metrics=("r2",),
            batches=batches,
            validation=lambda context, size: [read_split(folder, records, "validation")],
        )

    def batch_shapes(self, recipe, classes, eval_batch_size):
        sizes = recipe.batch_size, eval_batch_size
        return [(tf.TensorSpec((n, recipe.features)), tf.TensorSpec((n,))) for n in sizes]

    def evaluate(self, predictor, folder, records, split, progress):
        x, y = read_split(folder, records, split)
        results = Results(run(predictor, x), y)
        r2 = {"r2": results.metric("r2", ...)}
        metrics = EvalMetrics(
            task="regression", evaluated=len(y), metrics=r2, baseline=0, per_class=()
        )
        rows = np.stack(results, axis=1).tolist()
        errors = ErrorAnalysis(Results._fields, rows, samples=())
        return EvalOutput(metrics, results.predicted, lambda: errors, results)

    def export(self, predictor, folder, records, destination):
        model, trained = predictor.model, predictor.trained

        def serve(row):
            columns = tf.io.decode_csv(row, [[0.0]] * trained.recipe.features)
            return {"value": model(tf.stack(columns, axis=1))[:, 0]}

        write_signatures(model, serve, ServingInfo(task="regression"), destination, "row")

    def check_export(self, predictor, expected, folder, records, progress):
        x, _ = read_split(folder, records, "validation")
        difference = float(np.abs(run(predictor, x) - expected).max())
        if difference > 1e-4:
            raise ExportMismatchError("the validation rows")
        return difference

    def predict(self, runner, names, inputs):
        values = runner(inputs)["value"].tolist()
        return [Prediction(input=name, score=v) for name, v in zip(names, values, strict=True)]


TASK = Regression()
