import keras
import numpy as np
import pytest
from projects import copy_of, flip_a_bit, make_spec, own
from safetensors.numpy import load_file

from tpuline.components.evaluate import evaluate
from tpuline.components.train import train
from tpuline.specs import TpulineError
from tpuline.trainers import checkpoints


def test_a_frozen_backbone_is_left_as_it_was(made, weights):
    model = keras.saving.load_model(made.model.folder / "model.keras")
    np.testing.assert_array_equal(
        model.get_layer("layer4_1_bn2").moving_mean, load_file(weights)["layer4.1.bn2.running_mean"]
    )
    history = made.model.manifest.history
    assert [point.step for point in history] == list(range(1, 31))
    assert history[-1].loss < history[0].loss / 2


def test_a_finished_model_is_reused_and_a_damaged_one_is_made_again(made, tmp_path):
    output = copy_of(made.model.folder.parents[1], tmp_path)
    arguments = made.records.folder, made.spec.model, made.spec.train, output
    again = train(*arguments)
    assert (again.reused, again.manifest) == (True, made.model.manifest)
    flip_a_bit(again.folder / "model.keras")
    mended = train(*arguments)
    assert (mended.reused, mended.manifest.history) == (False, again.manifest.history)


def test_a_longer_run_continues_from_a_checkpoint_that_shares_the_models_tensors(
    made, tmp_path, monkeypatch
):
    def run(output, steps):
        settings = {"steps": steps, "schedule": "constant", "warmup_epochs": 0}
        spec = make_spec(made.source, tmp_path / output, model=own("noisy"), train=settings)
        return train(made.records.folder, spec.model, spec.train, spec.output)

    monkeypatch.setattr(checkpoints, "_LARGE_BYTES", 0)
    [path] = run("a", 4).folder.glob("checkpoints/step-*")
    assert checkpoints.Checkpoint.parse(path.read_bytes(), "").progress.shared
    continued, unbroken = run("a", 8), run("b", 8)
    assert continued.manifest.resumed_from == 4
    models = (keras.saving.load_model(m.folder / "model.keras") for m in (continued, unbroken))
    np.testing.assert_equal(*(model.get_weights() for model in models))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("resnet18", 30), ("efficientnet-b0", 120)])
def test_each_family_learns_from_random_weights(made, tmp_path, name, steps):
    settings = {"steps": steps, "batch_size": 12, "learning_rate": 1e-3}
    spec = make_spec(made.source, tmp_path, model={"name": name}, train=settings)
    model = train(made.records.folder, spec.model, spec.train, tmp_path)
    scores = evaluate(model.folder, made.records.folder, tmp_path / "evaluation").validation
    assert scores.metrics["top1"] >= 12 / 13


def test_a_damaged_shard_is_named_before_any_step_is_taken(made, tmp_path):
    records = copy_of(made.records.folder, tmp_path)
    flip_a_bit(records / "validation-00000-of-00001")
    with pytest.raises(TpulineError, match="validation-00000-of-00001 is missing or has changed"):
        train(records, made.spec.model, made.spec.train, tmp_path / "output")
    assert not (tmp_path / "output").exists()
