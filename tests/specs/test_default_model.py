import pytest
from projects import derive_recipe

from tpuline.specs import RunSpec

DINO, RESNET = "hf://facebook/dinov2-small", "hf://timm/resnet18.a1_in1k"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ("dinov2-small", DINO, 154, True, 1)),
        ({"task": "multilabel"}, ("dinov2-small", DINO, 154, True, 1)),
        ({"model": {"image_size": 8}}, ("dinov2-small", DINO, 8, True, 1)),
        ({"model": {"freeze": "none"}}, ("dinov2-small", DINO, 154, False, 0.5)),
        ({"train": {"min_crop_area": 0.5}}, ("dinov2-small", DINO, 154, True, 0.5)),
        ({"model": {"name": "dinov2-small"}}, ("dinov2-small", DINO, 224, False, 0.5)),
        ({"model": {"name": "vit-base", "weights": None}}, ("vit-base", None, 224, False, 0.5)),
        # These are as they were before DINOv2 became the default.
        ({"model": {"weights": RESNET}}, ("resnet18", RESNET, 224, False, 0.5)),
        ({"model": {"weights": None}}, ("resnet18", None, 224, False, 0.5)),
        ({"model": {"name": "resnet18"}}, ("resnet18", None, 224, False, 0.5)),
        ({"preset": "frozen"}, ("resnet18", RESNET, 160, True, 0.5)),
        ({"preset": "finetune"}, ("resnet18", RESNET, 224, False, 0.5)),
    ],
)
def test_what_a_spec_gets_for_the_keys_that_it_leaves_out(keys, expected):
    written = RunSpec(**{"name": "n", "task": "classification", "data": {"source": "d"}, **keys})
    spec = RunSpec.model_validate_json(written.model_dump_json())  # As a step receives it.
    recipe = derive_recipe(spec.model, spec.train, 100)
    shape = recipe.image_size, recipe.frozen_backbone, recipe.min_crop_area
    assert (recipe.architecture, spec.model.weights, *shape) == expected
