"""Networks of keras.applications, and the user's own."""

import keras
import numpy as np
import pytest
from projects import derive_recipe, init_of, make_spec, own

from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.specs import InvalidInputError, ModelSpec, TrainSpec
from tpuline.specs.architectures import APPLICATIONS
from tpuline.trainers.classifiers.network import build_classifier

ONE_A_MODULE = list({a.module: name for name, a in reversed(APPLICATIONS.items())}.values())


def build(**model):
    spec = ModelSpec(**model)
    return build_classifier(derive_recipe(spec, TrainSpec(), 9), 3, init_of(spec))


def with_slow_ones(quick):
    return [pytest.param(n, marks=() if n == quick else pytest.mark.slow) for n in ONE_A_MODULE]


def test_every_application_is_listed():
    theirs = {name for name in dir(keras.applications) if name[0].isupper()}
    assert {application.function for application in APPLICATIONS.values()} == theirs


@pytest.mark.parametrize("name", with_slow_ones("VGG16"))
def test_an_application_gets_its_weights_and_its_own_preprocessing(name, tmp_path):
    application = APPLICATIONS[name]
    module, size = getattr(keras.applications, application.module), application.min_image_size
    theirs = getattr(keras.applications, application.function)(
        include_top=False, weights=None, input_shape=(size, size, 3), pooling="avg"
    )
    pixels = np.random.default_rng(0).uniform(0, 255, (4, size, size, 3)).astype("float32")
    for layer in theirs.layers:  # Real statistics keep the signal alive through every block.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    theirs(module.preprocess_input(pixels.copy()), training=True)
    theirs.save_weights(tmp_path / "given.weights.h5")

    weights = str(tmp_path / "given.weights.h5")
    build(name=name, image_size=size, weights=weights).save(tmp_path / "ours.keras")
    ours = keras.saving.load_model(tmp_path / "ours.keras")
    features = keras.Model(ours.input, ours.get_layer("pool").output)(pixels)
    expected = theirs(module.preprocess_input(pixels.copy())).numpy()
    assert expected.std(axis=0).max() > 1e-3
    np.testing.assert_allclose(features, expected, atol=1e-2 * np.abs(expected).max())


def test_imagenet_asks_keras_for_its_file_and_says_when_that_fails(monkeypatch):
    def refuse(name, origin, **options):
        raise Exception(f"URL fetch failure on {origin}")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", refuse)
    with pytest.raises(Exception, match=r"could not get the weights of VGG16.*notop\.h5.*or give"):
        build(name="VGG16", image_size=32, weights="imagenet")


@pytest.mark.slow
def test_kerass_own_efficientnet_file_means_the_same_when_it_is_given_by_path(
    tmp_path, monkeypatch
):
    published = keras.applications.EfficientNetB0(include_top=False, weights=None)
    published.layers[2].set_weights(
        [np.full(3, 0.45), np.array([0.229, 0.224, 0.225]), np.array(0)]
    )
    published.save_weights(path := str(tmp_path / "b0.weights.h5"))
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: path)
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype("float32")
    seen = []
    for weights in ("imagenet", path):
        backbone = build(name="EfficientNetB0", image_size=32, weights=weights).layers[1]
        seen.append(keras.Model(backbone.input, backbone.get_layer("stem_conv_pad").input)(pixels))
    np.testing.assert_allclose(*seen, atol=1e-4)


def test_weights_of_another_network_are_refused_by_the_check(made, tmp_path):
    build(**own("steady")).save_weights(tmp_path / "other.weights.h5")
    model = {"name": "VGG16", "weights": str(tmp_path / "other.weights.h5")}
    with pytest.raises(InvalidInputError, match=r"other\.weights\.h5 does not fit VGG16"):
        validate(make_spec(made.source, tmp_path / "output", model=model))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("nets:with_softmax", "ends in a softmax"),
        ("nets:with_ten_classes", r"\(3, 8\) gave \(2, 10\)"),
        ("nets:with_nothing", "returned NoneType"),
        ("nets:with_a_slip", "failed: TypeError: steady.. missing"),
        ("nets:absent", r"nets\.py has no absent"),
        ("nest.py:steady", "No module named 'nest'"),
        ("nets:without_a_config", "cannot be saved: .* implement `get_config"),
    ],
)
def test_a_wrong_function_is_refused_by_the_check(made, tmp_path, function, words):
    with pytest.raises(InvalidInputError, match=f"model.function: .*{words}"):
        validate(make_spec(made.source, tmp_path, model=own("") | {"function": function}))


def through_export(made, folder, model, **settings):
    spec = make_spec(made.source, folder, model=model, train=settings)
    trained = train(made.records.folder, spec.model, spec.train, folder).folder
    scores = evaluate(trained, made.records.folder, folder / "scores").validation
    exported = export(trained, made.records.folder, folder / "scores", folder / "export")
    assert exported.max_difference < 1e-4
    return scores.metrics["top1"]


def test_a_subclassed_model_is_trained_evaluated_and_exported(made, tmp_path):
    assert through_export(made, tmp_path, own("subclassed"), learning_rate=0.3, ema=0.9) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MobileNetV3Small", "ConvNeXtTiny", "keras.ResNet50"])
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_an_application_is_frozen_freed_and_exported(made, tmp_path, name, backend):
    backbone = next(x for x in build(name=name, image_size=32).layers if isinstance(x, keras.Model))
    backbone.save_weights(weights := tmp_path / "backbone.weights.h5")
    model = {"name": name, "weights": str(weights), "freeze": "backbone", "head": [{"dense": 8}]}
    settings = {"steps": 6, "unfreeze_after": 1, "backend": backend, "precision": "bfloat16"}
    assert through_export(made, tmp_path, model, **settings) is not None


def test_the_key_follows_the_modules_that_a_model_function_imports(tmp_path):
    (tmp_path / "parts").mkdir()
    sources = {
        "keyed_net.py": "import keras\n\n\ndef build(classes, size):\n    import blocks\n",
        "blocks.py": "from parts.sizes import WIDTH\n",
        "parts/sizes.py": "WIDTH = 8\n",
        "unused.py": "",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    init = init_of(ModelSpec(function="keyed_net:build", code=str(tmp_path)))
    for name, text in sources.items():
        before = init.key
        (tmp_path / name).write_text(f"{text}# edited\n")
        assert (init.key == before) == (name == "unused.py")
