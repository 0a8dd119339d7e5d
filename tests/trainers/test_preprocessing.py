import numpy as np
import pytest
import tensorflow as tf
from pictures import encoded, scene
from PIL import Image
from projects import recipe_of

from tpuline.trainers.classifiers import inputs
from tpuline.trainers.classifiers.preprocessing import eval_crop, random_crop
from tpuline.trainers.tasks.classification.task import TASK
from tpuline.trainers.workload import SINGLE_HOST


def crop(content, preprocessing, seed=(1, 2)):
    recipe = recipe_of(model={"image_size": 48}, preprocessing=preprocessing)
    return random_crop(tf.constant(content), recipe, seed).numpy().astype(int)


@pytest.mark.parametrize("width", [9, 41, 70, 131, 263, 1501])
def test_the_fast_view_is_the_smooth_ones_crop_at_any_size(width):
    content = encoded(scene(1).resize((width, width * 3 // 4)), quality=95)
    for seed in ((0, 0), (0, 1), (5, 9)):
        smooth = crop(content, "smooth", seed)
        elsewhere = np.abs(crop(content, "smooth", (7, 7)) - smooth).mean()
        assert np.abs(crop(content, "fast", seed) - smooth).mean() < elsewhere / 3


def test_a_large_photos_fine_grain_does_not_become_noise():
    grain = np.random.default_rng(0).integers(0, 256, (600, 800), np.uint8)
    assert crop(encoded(Image.fromarray(grain).convert("RGB"), quality=95), "fast").std() < 10


def test_the_papers_centre_view_is_tensorflow_1s():
    image = scene(2, (150, 101))
    recipe = recipe_of(model={"image_size": 32}, preprocessing="paper")
    actual = eval_crop(tf.constant(encoded(image, "PNG")), recipe)
    # 0.875 of 101 is 88 when rounded down; the margins, 6.5 and 31, are rounded up.
    expected = tf.compat.v1.image.resize_bicubic(np.asarray(image)[None, 7:95, 31:119], (32, 32))
    np.testing.assert_allclose(actual, np.clip(expected[0], 0, 255), atol=1e-3)


@pytest.mark.parametrize("train", [{"flip": True}, {"augment": "randaugment", "mixup": 0.2}])
def test_batches_repeat_from_any_step_and_have_the_shapes_that_plan_compiles(made, train):
    recipe = recipe_of(model={"image_size": 16}, batch_size=6, **train)
    data = made.records.folder, made.records.manifest
    from_start, later = (
        inputs.training_batches(*data, recipe, SINGLE_HOST, step) for step in (0, 5)
    )
    for actual, expected in zip(next(iter(later)), list(from_start.take(6))[5], strict=True):
        np.testing.assert_array_equal(actual, expected)
    eval_batch = next(iter(TASK.workload(*data, recipe, None).validation(SINGLE_HOST, 4)))
    specs = later.element_spec, tf.nest.map_structure(tf.TensorSpec.from_tensor, eval_batch)
    assert specs == TASK.batch_shapes(recipe, 3, 4)
