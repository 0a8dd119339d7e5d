import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from projects import copy_of
from serving_client import unknown_to_tensorflow_215

from tpuline.components.export import export
from tpuline.specs import TpulineError
from tpuline.storage.digests import digest_file
from tpuline.storage.manifests import write_manifest
from tpuline.storage.registry import Registry
from tpuline.trainers.classifiers import signatures

WITHOUT_TPULINE = """
import json, sys
sys.modules["tpuline"] = None
import keras, tensorflow as tf

export, *paths = sys.argv[1:]
serve = tf.saved_model.load(f"{export}/saved_model").signatures["serving_default"]
answers = serve(image_bytes=tf.constant([open(path, "rb").read() for path in paths]))
print(json.dumps({
    "labels": [row[0].decode() for row in answers["labels"].numpy()],
    "scores": answers["scores"].numpy().tolist(),
    "outputs": keras.saving.load_model(f"{export}/model.keras").output_shape[1],
}))
"""


def test_the_export_serves_raw_files_without_tpuline(made):
    paths = [made.source / "validation" / colour / "0.jpg" for colour in ("red", "blue", "green")]
    command = [sys.executable, "-c", WITHOUT_TPULINE, made.export, *paths]
    answers = json.loads(subprocess.check_output(command))
    assert (answers["labels"], answers["outputs"]) == (["red", "blue", "green"], 3)
    for scores in answers["scores"]:
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1, abs=1e-5)


def test_the_files_beside_it_are_the_scored_model(made):
    assert (made.export / "labels.txt").read_text() == "blue\ngreen\nred\n"
    assert digest_file(made.export / "model.keras") == made.evaluation.model_digest
    rebuilt = keras.models.model_from_json((made.export / "architecture.json").read_text())
    rebuilt.load_weights(made.export / "model.weights.h5")
    scored = keras.saving.load_model(made.export / "model.keras")
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
    np.testing.assert_array_equal(rebuilt(pixels), scored(pixels))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["preprocessing", "class order"])
def test_an_export_that_answers_otherwise_is_never_finished(made, tmp_path, monkeypatch, fault):
    view, write = signatures.eval_crop, signatures.write_saved_model
    if fault == "preprocessing":
        monkeypatch.setattr(signatures, "eval_crop", lambda *given: view(*given) * 0.9)
    else:
        monkeypatch.setattr(
            signatures,
            "write_saved_model",
            lambda model, outputs, *rest: write(model, lambda x: outputs(x[:, ::-1]), *rest),
        )
    with pytest.raises(TpulineError, match="disagrees with the evaluated model"):
        export(made.model.folder, made.records.folder, made.evaluation_folder, tmp_path / "export")
    assert list(tmp_path.iterdir()) == []


def test_it_needs_this_models_evaluation_and_a_folder_of_its_own(made, tmp_path):
    other = copy_of(made.evaluation_folder, tmp_path)
    write_manifest(other, made.evaluation.model_copy(update={"model_digest": "other"}))
    with pytest.raises(TpulineError, match="is not the evaluation of"):
        export(made.model.folder, made.records.folder, other, tmp_path / "export")
    with pytest.raises(TpulineError, match="holds other files"):
        export(made.model.folder, made.records.folder, made.evaluation_folder, tmp_path)


def test_a_classifiers_export_holds_only_ops_that_tensorflow_215_has(made):
    assert unknown_to_tensorflow_215(made.export / "saved_model") == set()


def test_a_promoted_resnet_18_takes_under_150_mb(made, tmp_path):
    model = Path(shutil.copytree(made.model.folder, tmp_path / "models/key"))
    export(model, made.records.folder, made.evaluation_folder, run := tmp_path / "runs/a/export")
    Registry(tmp_path).register(run, "a")
    sizes = {status.st_ino: status.st_size for status in map(Path.stat, tmp_path.rglob("*"))}
    assert sum(sizes.values()) < 150e6
