"""ViT, DINOv2, ConvNeXt and EfficientNet with published weights."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from hub_models import downloaded
from pictures import reference_image, write_colours
from projects import init_of, make_spec, recipe_of
from pydantic import ValidationError
from serving_client import unknown_to_tensorflow_215

from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.specs import InvalidInputError, ModelSpec
from tpuline.specs.architectures import example_weights
from tpuline.trainers.classifiers.network import HEAD, build_classifier, split_network

REFERENCE = json.loads((Path(__file__).parent / "reference/backbone_features.json").read_text())
DINO = "facebook/dinov2-small"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def features(name, size, pretrained, pixels):
    model = build_classifier(recipe_of(model={"name": name, "image_size": size}), 2, pretrained)
    pooled = keras.Model(model.input, model.get_layer(HEAD).input)
    return pooled(pixels[None, :size, :size].astype("float32")).numpy()[0]


@pytest.mark.parametrize("repository", [r if r == DINO else slow(r) for r in REFERENCE["models"]])
def test_hub_weights_give_the_features_that_pytorch_gives(repository):
    name, size, expected = REFERENCE["models"][repository].values()
    actual = features(name, size, downloaded(name, repository), reference_image())
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("size", [8, 33])
def test_a_transformer_sees_the_edge_of_an_image_that_is_no_multiple_of_its_patch(size):
    model = build_classifier(recipe_of(model={"name": "dinov2-small", "image_size": size}), 2)
    pixels = np.zeros((2, size, size, 3), "float32")
    pixels[1, -1] = 255
    dark, with_an_edge = model(pixels).numpy()
    assert np.abs(dark - with_an_edge).max() > 1e-3


@pytest.mark.parametrize("name", ["dinov2-small", "convnext-tiny"])
def test_freezing_leaves_only_the_head_to_train(name):
    model = {"name": name, "image_size": 32, "weights": "any", "freeze": "backbone"}
    variables = build_classifier(recipe_of(model=model), 3).trainable_variables
    assert [variable.path for variable in variables] == ["logits/kernel", "logits/bias"]


@pytest.mark.parametrize(
    ("name", "freeze", "settings"),
    [
        ("dinov2-small", "backbone", {}),
        slow("dinov2-small", "none", {"backend": "jax", "precision": "bfloat16", "devices": 2}),
        slow("convnext-tiny", "none", {}),
        slow("convnext-tiny", "backbone", {"backend": "jax", "precision": "bfloat16"}),
        slow("efficientnet-b0", "none", {"backend": "jax"}),
    ],
)
def test_it_learns_and_its_export_is_portable(name, freeze, settings, tmp_path):
    weights = example_weights(name)
    downloaded(name, weights.removeprefix("hf://"))
    spec = make_spec(
        write_colours(tmp_path / "data"),
        tmp_path / "output",
        model={"name": name, "weights": weights, "image_size": 32, "freeze": freeze},
        train={"steps": 30, "batch_size": 8, **settings},
    )
    records = convert(validate(spec), spec.data, spec.output).folder
    model = train(records, spec.model, spec.train, spec.output)
    losses = [point.loss for point in model.manifest.history]
    assert np.mean(losses[-5:]) < 0.9 * losses[0]
    evaluate(model.folder, records, tmp_path / "evaluation")
    # The formats benchmark covers the other networks.
    formats = ("onnx", "litert") if name == "convnext-tiny" else ()
    exported = export(
        model.folder, records, tmp_path / "evaluation", tmp_path / "export", formats=formats
    )
    assert exported.max_difference < 1e-4
    assert {file.format for file in exported.formats} == set(formats)
    assert unknown_to_tensorflow_215(tmp_path / "export/saved_model") == set()
    plain = keras.models.model_from_json((tmp_path / "export/architecture.json").read_text())
    assert all(type(step).__module__.startswith("keras.") for step in plain.operations)


def test_the_json_files_go_with_the_weights_and_set_the_normalisation(tmp_path):
    published = downloaded("dinov2-small", DINO)
    for name, path in published.files().items():
        (tmp_path / name).symlink_to(path)
    local = ModelSpec(name="dinov2-small", weights=str(tmp_path))
    assert init_of(local).key == published.key

    (preprocessor := tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InvalidInputError, match=r"needs the preprocessor_config\.json"):
        init_of(local)
    preprocessor.write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    assert init_of(local).normalisation.std == (0.25, 0.25, 0.25)
    assert init_of(local).key != published.key


VIT = {"model_type": "vit", "hidden_size": 768, "num_attention_heads": 12}
VIT |= {"layer_norm_eps": 1e-12, "hidden_act": "gelu"}


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("resnet18", VIT, "they are for vit-base. Set model.name to vit-base"),
        ("vit-base", VIT | {"num_attention_heads": 8}, "for another vit network"),
        ("vit-base", {"architecture": "vit_base_patch16_224"}, "hf://google/vit-base-patch16-224"),
        ("efficientnet-b0", {"architecture": "tf_efficientnet_b3"}, "name to efficientnet-b3"),
        ("efficientnet-b0", None, "needs the config.json"),
        ("convnext-tiny", [], "do not describe a model"),
    ],
)
def test_weights_for_a_network_that_computes_differently_are_refused(name, config, words, tmp_path):
    (tmp_path / "model.safetensors").touch()
    if config is not None:
        (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InvalidInputError, match=words):
        init_of(ModelSpec(name=name, weights=str(tmp_path)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"name": "dinov2-small", "weights": "imagenet"}, "write hf://facebook/dinov2-small"),
        ({"weights": "hf://timm/convnext_tiny.fb_in22k"}, "Set model.name to convnext-tiny"),
        ({"name": "efficientnet-b0", "weights": "b0", "width": 2}, "the paper's width and depth"),
        ({"name": "convnext-tiny", "image_size": 16}, "needs at least 32"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_without_a_download(model, words, tmp_path):
    with pytest.raises(ValidationError, match=words):
        make_spec(tmp_path, tmp_path / "output", model=model)


@pytest.mark.parametrize(
    ("name", "size"), [("resnet18", 32), slow("efficientnet-b0", 32), slow("dinov2-small", 28)]
)
def test_an_export_of_ours_serves_as_pretrained_weights(made, tmp_path, name, size):
    folder = made.export
    if name != "resnet18":
        model = {"name": name, "image_size": size, "weights": "none"}
        spec = make_spec(made.source, tmp_path / "output", model=model, train={"steps": 2})
        trained = train(made.records.folder, spec.model, spec.train, spec.output).folder
        evaluate(trained, made.records.folder, tmp_path / "scores")
        export(trained, made.records.folder, tmp_path / "scores", folder := tmp_path / "export")
    theirs = split_network(keras.saving.load_model(folder / "model.keras")).backbone
    expected = theirs(reference_image()[None, :size, :size].astype("float32")).numpy()[0]
    init = init_of(ModelSpec(name=name, weights=str(folder / "saved_model")))
    np.testing.assert_allclose(features(name, size, init, reference_image()), expected, 1e-4, 1e-4)
    with pytest.raises(InvalidInputError, match=f"it is an export of {name}"):
        init_of(ModelSpec(name="resnet34", weights=str(folder)))
