"""Trains, evaluates, exports and runs a classifier that gives each image one class."""

from collections.abc import Sequence

import tensorflow as tf

from tpuline.specs.manifests import TrainedModel
from tpuline.specs.predictions import Prediction, ScoredLabel
from tpuline.trainers.classifiers.signatures import Outputs
from tpuline.trainers.classifiers.task import Arrays, ClassifierTask
from tpuline.trainers.tasks.classification.metrics import TOP_K, MetricAccumulator
from tpuline.trainers.tasks.classification.objective import CrossEntropy
from tpuline.trainers.tasks.classification.results import Results


class ClassificationTask(ClassifierTask):
    multi_hot = False
    Results, Objective, Accumulator = Results, CrossEntropy, MetricAccumulator

    def outputs(self, trained: TrainedModel, logits: tf.Tensor) -> Outputs:
        probabilities = tf.nn.softmax(logits)
        top = tf.math.top_k(probabilities, min(TOP_K, len(trained.classes)))
        return {
            "labels": tf.gather(tf.constant(list(trained.classes)), top.indices),
            "scores": top.values,
            "probabilities": probabilities,
        }

    def prediction(self, name: str, outputs: Arrays, classes: Sequence[str]) -> Prediction:
        pairs = zip(outputs["labels"], outputs["scores"].tolist(), strict=True)
        top = tuple(ScoredLabel(label=label.decode(), score=score) for label, score in pairs)
        return Prediction(input=name, label=top[0].label, score=top[0].score, top=top)


TASK = ClassificationTask()
