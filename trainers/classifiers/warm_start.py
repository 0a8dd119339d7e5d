"""Carries a champion's weights over to a classifier, whose classes may differ."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.trainers.classifiers.network import HEAD, build_classifier
from tpuline.trainers.tasks import Champion
from tpuline.trainers.warm_start import Rows, copy_weights, match_names
from tpuline.trainers.weights.model_init import custom_model_of


def carry_over(model: keras.Model, champion: Champion, classes: Sequence[str]) -> None:
    sources, trained = match_names(champion.classes, classes), champion.trained
    if custom := custom_model_of(trained.recipe, trained.code):
        wider = build_classifier(trained.recipe_as(ClassifierRecipe), len(classes) + 1, custom)
        copy_weights(champion.model, model, _class_rows(model, wider, sources))
        return
    head = model.get_layer(HEAD).weights
    copy_weights(champion.model, model, (Rows(weight, sources) for weight in head))
    factors = np.where(sources >= 0, trained.temperature or 1, 1)
    for weight in head:  # Undo the calibration, so that training goes on from the same loss.
        weight.assign((weight.numpy() * factors).astype(weight.dtype))


def _class_rows(model: keras.Model, wider: keras.Model, sources: np.ndarray) -> Iterator[Rows]:
    """A user's own network has its classes on the axes that grow in the `wider` one."""
    for weight, other in zip(model.weights, wider.weights, strict=True):
        for axis in np.flatnonzero(np.subtract(other.shape, weight.shape)).tolist():
            size = weight.shape[axis]
            yield Rows(weight, sources if size == len(sources) else np.full(size, -1), axis)
