"""Trains, evaluates, exports and runs a classifier that gives an image any number of classes."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.manifests import TrainedModel
from tpuline.specs.predictions import MAX_ITEMS, Prediction, ScoredLabel
from tpuline.trainers.classifiers.signatures import Outputs
from tpuline.trainers.classifiers.task import Arrays, ClassifierTask
from tpuline.trainers.tasks.multilabel.metrics import MetricAccumulator
from tpuline.trainers.tasks.multilabel.objective import BinaryCrossEntropy
from tpuline.trainers.tasks.multilabel.results import Results
from tpuline.trainers.weights.model_init import ModelInit


class MultilabelTask(ClassifierTask):
    multi_hot = True
    Results, Objective, Accumulator = Results, BinaryCrossEntropy, MetricAccumulator

    def build(
        self, recipe: ClassifierRecipe, classes: int, init: ModelInit | None = None
    ) -> keras.Model:
        model = super().build(recipe, classes, init)
        if (
            model.layers
            and getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid
        ):
            raise InvalidInputError(
                f"model.function: {recipe.architecture} ends in a sigmoid, which the loss would "
                "apply again. Remove it, so that the network gives logits."
            )
        return model

    def outputs(self, trained: TrainedModel, logits: tf.Tensor) -> Outputs:
        probabilities = tf.sigmoid(logits)
        thresholds = tf.broadcast_to(tf.constant(trained.thresholds), tf.shape(probabilities))
        present = probabilities >= thresholds
        top = tf.math.top_k(tf.where(present, probabilities, 0.0), len(trained.classes))
        names = tf.gather(tf.constant(list(trained.classes)), top.indices)
        return {
            "labels": tf.where(top.values > 0, names, ""),
            "scores": top.values,
            "count": tf.math.count_nonzero(present, axis=1, dtype=tf.int32),
            "probabilities": probabilities,
            "thresholds": thresholds,
        }

    def prediction(self, name: str, outputs: Arrays, classes: Sequence[str]) -> Prediction:
        probabilities = outputs["probabilities"]
        order = np.argsort(-probabilities, kind="stable")
        ranked = {n: ScoredLabel(label=classes[n], score=float(probabilities[n])) for n in order}
        labels = tuple(ranked[n] for n in order if probabilities[n] >= outputs["thresholds"][n])
        first = labels[0].model_dump() if labels else {}
        return Prediction(input=name, labels=labels, top=(*ranked.values(),)[:MAX_ITEMS], **first)


TASK = MultilabelTask()
