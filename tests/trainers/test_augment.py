"""Each operation against Pillow's, and the policies against their tables."""

import numpy as np
import pytest
import tensorflow as tf
from pictures import scene
from PIL import Image, ImageEnhance, ImageOps

from tpuline.trainers.classifiers.inputs import mixup
from tpuline.trainers.images.augment import policies

PHOTO = scene(3, (120, 90)).point(lambda value: 20 + value * 0.8)
IMAGE = tf.constant(np.asarray(PHOTO))
GREY = (128,) * 3


def warped(*rows):
    # Pillow takes a pixel's centre to be half a pixel in, and TensorFlow its corner.
    a, b, c, d, e, f = rows
    shifted = (a, b, c + (1 - a - b) / 2, d, e, f + (1 - d - e) / 2)
    return PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, shifted, fillcolor=GREY)


def cut_out():
    photo = PHOTO.copy()
    photo.paste(GREY, (30 - 28, 45 - 28, 30 + 28, 45 + 28))
    return photo


AT_LEVEL_7 = {
    "autocontrast": lambda: ImageOps.autocontrast(PHOTO),
    "equalize": lambda: ImageOps.equalize(PHOTO),
    "invert": lambda: ImageOps.invert(PHOTO),
    "posterize": lambda: ImageOps.posterize(PHOTO, 2),
    "solarize": lambda: ImageOps.solarize(PHOTO, 179),
    "solarize_add": lambda: PHOTO.point(lambda value: value + 77 * (value < 128)),
    "colour": lambda: ImageEnhance.Color(PHOTO).enhance(1.36),
    "contrast": lambda: ImageEnhance.Contrast(PHOTO).enhance(1.36),
    "brightness": lambda: ImageEnhance.Brightness(PHOTO).enhance(1.36),
    "sharpness": lambda: ImageEnhance.Sharpness(PHOTO).enhance(1.36),
    "rotate": lambda: PHOTO.rotate(21, fillcolor=GREY),
    "shear_x": lambda: warped(1, 0.21, 0, 0, 1, 0),
    "shear_y": lambda: warped(1, 0, 0, 0.21, 1, 0),
    "translate_x": lambda: warped(1, 0, 35, 0, 1, 0),
    "translate_y": lambda: warped(1, 0, 0, 0, 1, 35),
    "cutout": cut_out,
}


def operations(level, image=IMAGE):
    return policies.operations(image, tf.constant(float(level)), tf.constant([0.9, 0.5, 0.25]), 50)


@pytest.mark.parametrize("name", operations(7))
def test_an_operation_is_pillows(name):
    actual = operations(7)[name]().numpy().astype(int)
    assert not np.array_equal(actual, IMAGE)
    assert np.mean(np.abs(actual - np.asarray(AT_LEVEL_7[name]())) > 1) < 0.003


def test_the_ends_of_the_scale():
    flat = tf.fill((8, 8, 3), tf.constant(77, tf.uint8))
    for name in ("autocontrast", "equalize"):
        np.testing.assert_array_equal(operations(5, flat)[name](), flat)
    np.testing.assert_array_equal(operations(10)["solarize"](), IMAGE)
    np.testing.assert_array_equal(operations(30)["posterize"](), IMAGE)
    assert operations(2)["posterize"]().numpy().max() == 0


def outcomes(policy, count):
    blank = tf.zeros((1, 1, 3), tf.int32)
    numbered = tf.data.Dataset.range(count).map(lambda n: policy(blank, tf.stack([n, 7]))[0, 0, 0])
    return next(numbered.batch(count).as_numpy_iterator())


@pytest.fixture
def codes(monkeypatch):
    """Each operation appends its number and its level to the image, as four digits."""
    numbers = {name: n for n, name in enumerate(operations(0), 1)}

    def marking(image, level, draws, shift):
        marked = image * 10_000 + tf.cast(level, tf.int32)
        return {name: lambda n=n: marked + 100 * n for name, n in numbers.items()}

    monkeypatch.setattr(policies, "operations", marking)
    return numbers


def test_autoaugment_draws_its_pairs_as_often_as_the_table_says(codes):
    expected = {}
    for pair in policies.V0:
        (first, p), (second, q) = ((100 * codes[name] + level, p) for name, p, level in pair)
        cases = ((first * 10_000 + second, p * q), (first, p - p * q), (second, q - p * q))
        for code, chance in (*cases, (0, (1 - p) * (1 - q))):
            expected[code] = expected.get(code, 0) + chance / 25
    drawn = outcomes(policies.autoaugment, 10_000)
    assert set(drawn) == {code for code, chance in expected.items() if chance > 1e-9}
    assert {code: np.mean(drawn == code) for code in expected} == pytest.approx(expected, abs=0.01)


def test_randaugment_draws_evenly_and_independently(codes):
    drawn = outcomes(lambda image, seed: policies.randaugment(image, seed, 2, 9), 4000)
    assert set(drawn) == {a * 10**6 + b * 100 + 90_009 for a in range(1, 17) for b in range(1, 17)}


def test_mixup_blends_pixels_and_labels_by_one_share_from_a_beta():
    images = tf.constant(np.repeat([200, 0], 2000).reshape(-1, 1, 1, 1), tf.uint8)
    labels = tf.repeat([0, 2], 2000)
    pixels, shares = mixup(
        (images, labels), 3, 0.2, tf.constant([[1, 0], [2, 0]])
    ).get_single_element()
    np.testing.assert_allclose(pixels.numpy().ravel(), 200 * shares[:, 0], atol=0.51)
    np.testing.assert_allclose(np.sum(shares, axis=1), 1, atol=1e-6)
    beta = np.random.default_rng(0).beta(0.2, 0.2, 10**5)
    assert np.mean(shares[:2000, 0]) == pytest.approx(np.maximum(beta, 1 - beta).mean(), abs=0.01)
