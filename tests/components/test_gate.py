import keras
import numpy as np
import pytest
from pictures import write_classes
from projects import copy_of, flip_a_bit, make_spec, stand_in_export

from tpuline.cloud import storage
from tpuline.cloud.registry import Registry
from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate import gate
from tpuline.components.validate import validate
from tpuline.specs import GateSpec


@pytest.fixture
def output(made, tmp_path):
    """Its champion scored 13 of 13 on blue, green and red."""
    assert made.evaluation.validation.metrics["top1"] == 1
    Registry(tmp_path / "output").register(made.export, "earlier")
    return tmp_path / "output"


def judge(records, output, top1, **limits):
    """The verdict on a candidate that scored `top1` on `records`."""
    manifest = records.manifest
    folder = output.parent / f"candidate-{top1}-{limits}"
    candidate = stand_in_export(folder, "candidate", top1, manifest.classes, manifest.key)
    return gate(candidate, records.folder, GateSpec(**limits), output)


def records_of(source, output):
    spec = make_spec(source, output)
    return convert(validate(spec), spec.data, output)


@pytest.mark.parametrize(
    ("top1", "limits", "passed", "words"),
    [
        (0.8, {"min": 0.8}, True, "First model: top1 0.8000; meets gate.min"),
        (0.79, {"min": 0.8}, False, "below gate.min, 0.8"),
        (0.5, {}, True, "no better than always answering one class"),
    ],
)
def test_a_first_run(made, tmp_path, top1, limits, passed, words):
    verdict = judge(made.records, tmp_path / "output", top1, **limits)
    assert (verdict.passed, verdict.champion) == (passed, None)
    assert words in verdict.reason


def test_the_drop_is_measured_against_the_champion(made, output):
    assert judge(made.records, output, 0.7, max_drop=0.3).passed
    verdict = judge(made.records, output, 0.69, max_drop=0.3)
    assert (verdict.passed, verdict.champion, verdict.champion_score) == (False, 1, 1.0)
    assert "a drop of 0.3100, more than gate.max_drop" in verdict.reason


def test_the_champion_is_rescored_on_the_new_data_and_matched_by_name(made, output, tmp_path):
    # `amber` sorts first, so every label number moves.
    source = copy_of(made.source, tmp_path)
    write_classes(source / "train", {"amber": 4})
    write_classes(source / "validation", {"amber": 7})
    verdict = judge(records_of(source, output), output, 0.7)
    assert (verdict.passed, verdict.champion_score) == (True, 13 / 20)
    assert "The champion lacks the classes amber" in verdict.reason


def test_a_champion_with_no_class_in_common(made, output, tmp_path):
    source = copy_of(made.source, tmp_path)
    for folder in list(source.glob("*/*")):
        folder.rename(folder.with_name(folder.name.upper()))
    verdict = judge(records_of(source, output), output, 0.6)
    assert (verdict.passed, verdict.champion_score) == (True, 0)
    assert "The new model lacks the champion's classes blue, green, red" in verdict.reason


def test_a_damaged_champion_gives_a_verdict_that_may_be_asked_again(made, output):
    flip_a_bit(Registry(output).folder(1) / "saved_model" / "saved_model.pb")
    verdict = judge(made.records, output, 1.0)
    assert (verdict.passed, verdict.final) == (False, False)
    assert "saved_model.pb is missing or has changed" in verdict.reason


def test_a_model_that_gives_nan_reaches_the_gate_and_is_rejected(made, tmp_path):
    model = copy_of(made.model.folder, tmp_path)
    network = keras.saving.load_model(model / "model.keras")
    network.get_layer("logits").bias.assign(np.full(3, np.nan))
    network.save(model / "model.keras")
    digest = storage.digest_file(model / "model.keras")
    storage.write_manifest(model, made.model.manifest.model_copy(update={"digest": digest}))

    evaluate(model, made.records.folder, tmp_path / "evaluation")
    export(model, made.records.folder, tmp_path / "evaluation", tmp_path / "export")
    verdict = gate(tmp_path / "export", made.records.folder, GateSpec(), tmp_path / "output")
    assert (verdict.passed, verdict.score) == (False, None)
    assert "top1 is NaN" in verdict.reason
