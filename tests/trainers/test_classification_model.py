import math
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from projects import recipe_of

from tpuline.specs.architectures import ARCHITECTURES, BACKBONES
from tpuline.specs.manifests import Records
from tpuline.trainers import backbones
from tpuline.trainers.classifiers.network import build_classifier
from tpuline.trainers.tasks.classification.objective import CrossEntropy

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
    "convnext-tiny": 28_589_128,
    "vit-base": 86_567_656,
    # As transformers counts them, less the mask token, and with a head.
    "dinov2-small": 22_056_576 - 384 + 385_000,
    "dinov2-base": 86_580_480 - 768 + 769_000,
}
# A transformer has a position embedding for each patch, so the count depends on the image size.
SIZES = {"vit-base": 224, "dinov2-small": 518, "dinov2-base": 518}


def build(name, classes, image_size, **model):
    return build_classifier(
        recipe_of(model={"name": name, "image_size": image_size, **model}), classes
    )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_model_has_its_published_size_and_only_stock_layers(name):
    model = build(name, 1000, SIZES.get(name, 32))
    assert sum(math.prod(v.shape) for v in model.trainable_variables) == PARAMETERS[name]
    assert model.output_shape == (None, 1000)
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)


def cross_entropy(logits, labels, smoothing):
    records = Records(task="classification", key="", classes=tuple("abc"), examples={}, shards=())
    return CrossEntropy(recipe_of(label_smoothing=smoothing), records).loss(logits, labels)


def test_efficientnet_computes_what_keras_applications_does():
    keras.utils.set_random_seed(1)
    ours = build("efficientnet-b0", 7, 64)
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
    model = build("resnet18", 3, 32, weights="any", freeze="backbone")
    assert [v.path for v in model.trainable_variables] == ["logits/kernel", "logits/bias"]


def test_the_smoothed_loss():
    logits = keras.ops.log(np.array([[0.5, 0.25, 0.25]] * 2, "float32"))
    total, weight = cross_entropy(logits, np.array([0, 0]), smoothing=0.3)
    assert float(weight) == 2
    assert float(total) == pytest.approx(2 * (0.8 * math.log(2) + 0.2 * math.log(4)), rel=1e-5)


def test_extra_head_layers_stay_free_when_the_backbone_is_frozen():
    head = [{"dense": 16, "batch_norm": True, "dropout": 0.5}, {"dense": 4, "activation": "gelu"}]
    model = build("resnet18", 3, 32, weights="any", freeze="backbone", head=head)
    kinds = [type(layer).__name__ for layer in model.layers[-7:]]
    assert " ".join(kinds) == "Dense BatchNormalization Activation Dropout Dense Activation Dense"
    sizes = [tuple(v.shape) for v in model.trainable_variables]
    assert sizes == [(512, 16), (16,), (16,), (16,), (16, 4), (4,), (4, 3), (3,)]


def test_an_efficientnet_takes_its_recipes_settings():
    changes = {"width": 0.5, "depth": 0.5, "dropout": 0.3, "drop_connect": 0.4, "norm_epsilon": 0.1}
    model = build("efficientnet-b0", 400, 32, head_init="uniform", norm_momentum=0.5, **changes)
    rates = [layer.rate for layer in model.layers if isinstance(layer, keras.layers.Dropout)]
    # Halved and rounded up, the stages have 1, 1, 1, 2, 2, 2 and 1 blocks. Second ones can skip.
    assert rates == pytest.approx([0.4 * 4 / 10, 0.4 * 6 / 10, 0.4 * 8 / 10, 0.3])
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    assert {(norm.momentum, norm.epsilon) for norm in norms} == {(0.5, 0.1)}
    kernel = model.get_layer("logits").kernel.numpy()
    assert kernel.shape == (640, 400)
    assert np.abs(kernel).max() == pytest.approx(1 / math.sqrt(400), rel=1e-3)


def test_mixed_labels_weigh_their_losses():
    logits = keras.ops.log(np.array([[0.5, 0.25, 0.25]], "float32"))
    total, _ = cross_entropy(logits, np.array([[0.7, 0.3, 0]], "float32"), smoothing=0)
    assert float(total) == pytest.approx(0.7 * math.log(2) + 0.3 * math.log(4), rel=1e-5)


def test_a_new_backbone_family_needs_a_class_a_row_and_a_line(monkeypatch):
    class Row:
        image_size = 8

    class MeanColour(backbones.Backbone[Row]):
        def build(self, pixels, settings):
            return backbones.Features.from_maps([pixels])

    module = SimpleNamespace(MeanColour=MeanColour)
    monkeypatch.setitem(sys.modules, f"{backbones.__name__}.toy", module)
    monkeypatch.setitem(BACKBONES, "mean-colour", Row())
    monkeypatch.setitem(backbones._FAMILIES, Row, "toy:MeanColour")
    model = build_classifier(recipe_of().model_copy(update={"architecture": "mean-colour"}), 2)
    assert [layer.name for layer in model.layers] == ["pixels", "pool", "logits"]
