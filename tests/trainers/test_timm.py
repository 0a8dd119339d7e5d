import json
import pickle
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from hub_models import downloaded
from pictures import reference_image
from projects import init_of, recipe_of
from safetensors.numpy import load_file, save_file
from timm_files import write_random_weights

from tpuline.specs import InvalidInputError, ModelSpec
from tpuline.trainers.classifiers.network import HEAD, build_classifier

REFERENCE = json.loads((Path(__file__).parent / "reference" / "timm_logits.json").read_text())


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_hub_weights_give_the_logits_that_timm_gives(name):
    pretrained = downloaded(name, f"timm/{name}.a1_in1k")
    model = build_classifier(recipe_of(model={"name": name, "image_size": 160}), 1000, pretrained)
    tensors = load_file(pretrained.path)
    model.get_layer(HEAD).set_weights([tensors["fc.weight"].T, tensors["fc.bias"]])
    logits = model(reference_image()[None].astype("float32")).numpy()[0]
    np.testing.assert_allclose(logits, REFERENCE[name], atol=1e-3)


def test_a_local_file_loads_and_its_config_sets_the_normalisation(weights, tmp_path):
    shutil.copy(weights, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    pretrained = init_of(ModelSpec(weights=str(tmp_path / "model.safetensors")))
    model = build_classifier(recipe_of(model={"image_size": 32}), 2, pretrained)
    white = np.full((1, 1, 1, 3), 255, "float32")
    np.testing.assert_allclose(model.get_layer("normalise")(white), np.full_like(white, 2), 1e-6)
    kernel = model.get_layer("layer3_0_conv1").kernel.numpy()
    assert kernel[0, 2, 5, 7] == load_file(weights)["layer3.0.conv1.weight"][7, 5, 0, 2]
    assert pretrained.key != init_of(ModelSpec(weights=str(weights))).key

    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnetblur18"}))
    with pytest.raises(InvalidInputError, match="they are for resnetblur18"):
        init_of(ModelSpec(weights=str(tmp_path)))


def test_weights_that_do_not_fit_are_refused(weights, tmp_path):
    tensors = load_file(weights)
    del tensors["bn1.running_var"]
    save_file(tensors, tmp_path / "partial")
    write_random_weights(tmp_path / "deeper", repeats=(3, 4, 6, 3))
    (tmp_path / "cut").write_bytes(weights.read_bytes()[:100_000])
    for name, words in {
        "partial": r"bn1\.running_var is absent in the file",
        "deeper": r"Set model\.name to resnet34",
        "cut": "damaged",
        "absent": "does not exist",
    }.items():
        with pytest.raises(InvalidInputError, match=words):
            init_of(ModelSpec(weights=str(tmp_path / name)))


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        (
            "a.weights.h5",
            "resnet18",
            r"a Keras weights file\..*model\.name such as keras\.ResNet50",
        ),
        ("a.weights.h5", "ssd", r"a Keras weights file\..*the folder of its export"),
        ("a.keras", "ssd", r"a Keras model\..*TensorFlow 1 checkpoint.*the folder of its export"),
        ("a.pth", "resnet18", r"a PyTorch checkpoint\..*safetensors\.torch\.save_file"),
    ],
)
def test_a_healthy_file_of_another_format_is_not_called_damaged(tmp_path, file, name, words):
    path, model = tmp_path / file, keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    if path.suffix == ".pth":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a/data.pkl", pickle.dumps({}))
    elif path.suffix == ".h5":
        model.save_weights(path)
    else:
        model.save(path)
    with pytest.raises(InvalidInputError, match=f"{file} is {words}") as caught:
        init_of(ModelSpec(name=name, weights=str(path)))
    assert "takes timm's weights (a .safetensors file" in str(caught.value)
    assert "damaged" not in str(caught.value)
