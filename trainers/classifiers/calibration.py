"""Temperature scaling (Guo et al. 2017): one factor on all logits, which changes no ranking."""

from collections.abc import Callable

import keras
import numpy as np
from scipy.optimize import minimize_scalar

from tpuline.trainers.classifiers.network import HEAD

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.1, 10


def calibrate(
    model: keras.Model, logits: np.ndarray, loss: Callable[[np.ndarray, float], float]
) -> float:
    """Divide the last layer's weights by the temperature with the least loss, and return it.

    `logits` are the validation images'. `loss` takes them, and an amount of label smoothing.
    """
    # As in Platt's method: n right answers out of n do not prove an error rate of 0.
    smoothing = 2 / (len(logits) + 2)
    bounds = np.log([_MIN_TEMPERATURE, _MAX_TEMPERATURE])
    best = minimize_scalar(lambda log: loss(logits / np.exp(log), smoothing), bounds=bounds)
    temperature = round(float(np.exp(best.x)), 3)
    for weight in model.get_layer(HEAD).weights:
        weight.assign(weight / temperature)
    return temperature
