import math

import keras
import numpy as np
import pytest

from tpuline.specs.architectures import ARCHITECTURES
from tpuline.trainers.tasks.classification.model import build_classifier, cross_entropy

# At 1,000 classes, as timm and the EfficientNet paper's code count them.
PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnet200": 64_673_832,
    "efficientnet-b0": 5_288_548,
    "efficientnet-b1": 7_794_184,
    "efficientnet-b2": 9_109_994,
    "efficientnet-b3": 12_233_232,
    "efficientnet-b4": 19_341_616,
    "efficientnet-b5": 30_389_784,
    "efficientnet-b6": 43_040_704,
    "efficientnet-b7": 66_347_960,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_model_has_its_published_size_and_only_stock_layers(name):
    model = build_classifier(name, 1000, 32)
    assert sum(math.prod(v.shape) for v in model.trainable_variables) == PARAMETERS[name]
    assert model.output_shape == (None, 1000)
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)


def test_efficientnet_computes_what_keras_applications_does():
    keras.utils.set_random_seed(1)
    ours = build_classifier("efficientnet-b0", 7, 64)
    theirs = keras.applications.EfficientNetB0(
        weights=None, input_shape=(64, 64, 3), classes=7, classifier_activation=None
    )
    pixels = np.random.default_rng(0).uniform(0, 255, (8, 64, 64, 3)).astype("float32")
    for layer in ours.layers:  # Real statistics keep the signal alive through every block.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    ours(pixels, training=True)
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    theirs.set_weights([mean, std**2, np.array(0), *ours.get_weights()])
    [normalisation] = [x for x in theirs.layers if isinstance(x, keras.layers.Normalization)]
    normalisation.finalize_state()

    logits = ours(pixels).numpy()
    assert logits.std(axis=0).min() > 0.01
    np.testing.assert_allclose(logits, theirs(pixels).numpy(), atol=1e-3)


def test_a_frozen_backbone_trains_the_head_alone():
    model = build_classifier("resnet18", 3, 32, frozen_backbone=True)
    assert [v.path for v in model.trainable_variables] == ["logits/kernel", "logits/bias"]


def test_the_smoothed_loss():
    logits = keras.ops.log(np.array([[0.5, 0.25, 0.25]] * 2, "float32"))
    total, weight = cross_entropy(logits, np.array([0, 0]), smoothing=0.3)
    assert float(weight) == 2
    assert float(total) == pytest.approx(2 * (0.8 * math.log(2) + 0.2 * math.log(4)), rel=1e-5)
