import pytest

from tpuline.specs import ModelSpec, TrainSpec
from tpuline.specs.recipe import derive_recipe


@pytest.mark.parametrize(
    ("train", "examples", "steps", "batch_size"),
    [
        ({"epochs": 5}, 797, 125, 32),
        ({"epochs": 0.5, "batch_size": 10}, 100, 5, 10),
        ({"steps": 3}, 1000, 3, 32),
        ({}, 3200, 1000, 32),
        ({}, 12, 100, 12),
    ],
)
def test_length_and_batch(train, examples, steps, batch_size):
    recipe = derive_recipe(ModelSpec(), TrainSpec(**train), examples)
    assert (recipe.steps, recipe.batch_size) == (steps, batch_size)


def test_the_image_size_follows_the_model():
    assert derive_recipe(ModelSpec(name="efficientnet-b3"), TrainSpec(), 99).image_size == 300


def test_sgd_scales_with_the_batch():
    train = TrainSpec(optimizer="sgd", batch_size=1024)
    assert derive_recipe(ModelSpec(name="resnet50"), train, 10_000).learning_rate == 0.4
