"""The loop, on a network small enough to train in an instant and with every kind of state."""

import functools
import math

import keras
import numpy as np
import pytest
from projects import flip_a_bit

from tpuline.specs import ModelSpec, TpulineError, TrainSpec
from tpuline.specs.recipe import derive_recipe
from tpuline.trainers import loop
from tpuline.trainers.checkpoints import Checkpoints
from tpuline.trainers.optimizers import build_optimizer, schedule
from tpuline.trainers.tasks.classification.inputs import training_batches
from tpuline.trainers.tasks.classification.model import cross_entropy


def recipe_of(**train):
    settings = {"steps": 12, "batch_size": 5, "flip": True, "learning_rate": 0.05} | train
    return derive_recipe(ModelSpec(name="resnet18", image_size=8), TrainSpec(**settings), 24)


def network():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            keras.layers.BatchNormalization(momentum=0.999),
            keras.layers.Conv2D(4, 3, strides=2),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(3),
        ]
    )


@pytest.fixture
def fit(made):
    def fit(folder, stop_at=None, **train):
        def progress(tick):
            if tick.done == stop_at:
                raise KeyboardInterrupt

        recipe, model = recipe_of(**train), network()
        batches = functools.partial(
            training_batches, made.records.folder, made.records.manifest, recipe
        )
        loss = functools.partial(cross_entropy, smoothing=0.0)
        return model, loop.fit(model, loss, batches, recipe, Checkpoints(folder, 3), progress)

    return fit


@pytest.mark.parametrize(("optimizer", "torn", "start"), [("adamw", False, 6), ("sgd", True, 3)])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(
    fit, tmp_path, optimizer, torn, start
):
    whole, unbroken = fit(tmp_path / "whole", optimizer=optimizer)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "broken", stop_at=7, optimizer=optimizer)
    if torn:
        flip_a_bit(tmp_path / "broken" / "step-000000006.safetensors")
    model, resumed = fit(tmp_path / "broken", optimizer=optimizer)
    assert (unbroken.resumed_from, resumed.resumed_from) == (0, start)
    assert resumed.history == unbroken.history
    for ours, theirs in zip(model.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_short_run_ends_with_true_batch_norm_statistics(fit, tmp_path):
    model, result = fit(tmp_path, steps=30)
    assert result.history[-1].loss < result.history[0].loss / 2
    # Each channel is 200 in one class of three and 40 in the others. A moving average is near 3.
    np.testing.assert_allclose(model.layers[0].moving_mean, 280 / 3, rtol=0.1)
    assert model.layers[0].momentum == 0.999


def test_a_diverging_run_stops_with_its_cause(fit, tmp_path):
    with pytest.raises(TpulineError, match=r"at step \d+ of 12.*Lower train\.learning_rate"):
        fit(tmp_path, learning_rate=1e30)


def test_the_schedule():
    rate = schedule(recipe_of(steps=40, learning_rate=1.0))
    expected = {0: 0.2, 2: 0.6, 4: 1.0, 13: (1 + math.cos(math.pi / 4)) / 2, 22: 0.5, 40: 0.0}
    assert {step: float(rate(step)) for step in expected} == pytest.approx(expected, abs=1e-6)
    assert float(schedule(recipe_of(steps=1))(0)) == pytest.approx(0.05)


def test_weight_decay_spares_biases_and_norms():
    model = network()
    before = [v.numpy() for v in model.trainable_variables]
    optimizer = build_optimizer(recipe_of(steps=1, learning_rate=0.5, weight_decay=0.2), model)
    optimizer.apply([np.zeros_like(value) for value in before], model.trainable_variables)
    for variable, value in zip(model.trainable_variables, before, strict=True):
        np.testing.assert_allclose(variable, value * (0.9 if value.ndim > 1 else 1), rtol=1e-6)
