import shutil

import keras
import numpy as np
import pytest
from pictures import with_comment, write_classes
from projects import copy_of, flip_a_bit, make_spec, stand_in_export

from tpuline.components import version_comparison
from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate import gate
from tpuline.components.register import register
from tpuline.components.validate import validate
from tpuline.records.index.table import ExampleIndex
from tpuline.specs import GateSpec
from tpuline.storage.digests import digest_file
from tpuline.storage.manifests import write_manifest
from tpuline.storage.registry import Registry
from tpuline.trainers.example_results import read_results, write_results
from tpuline.trainers.tasks import EvalOutput
from tpuline.trainers.tasks.classification.metrics import MetricAccumulator


@pytest.fixture
def output(made, tmp_path):
    """Its champion scored 13 of 13 on blue, green and red."""
    assert made.evaluation.validation.metrics["top1"] == 1
    Registry(tmp_path / "output").register(made.export, "earlier")
    return tmp_path / "output"


def judge(records, output, wrong=0, **limits):
    """The verdict on a candidate that is wrong on the first `wrong` validation images."""
    manifest, index = records.manifest, ExampleIndex(records.folder / "examples.parquet")
    labels = index.column("label")[index.in_split("validation")]
    answers = (labels + (np.arange(len(labels)) < wrong)) % len(manifest.classes)
    accumulator = MetricAccumulator(manifest.classes, manifest.classes)
    accumulator.add(np.eye(len(manifest.classes))[answers], labels)
    folder = output.parent / f"candidate-{wrong}-{limits}"
    write_results(accumulator.results(), folder / "results.npz")
    stand_in_export(
        folder, f"wrong on {wrong}", accumulator.metrics(), manifest.classes, manifest.key
    )
    return gate(folder, records.folder, GateSpec(**limits), output)


def records_of(source, output):
    spec = make_spec(source, output)
    return convert(validate(spec), spec.data, output)


@pytest.mark.parametrize(
    ("wrong", "limits", "passed", "words"),
    [
        (1, {}, True, "First model: top1 0.9231; beats always answering one class (0.4615)"),
        (13, {}, False, "top1 0.0000 is no better than always answering one class"),
        (13, {"min": 0}, True, "First model: top1 0.0000; meets gate.min"),
        (0, {"metric": "balanced_accuracy"}, True, "First model: balanced_accuracy 1.0000"),
    ],
)
def test_a_first_run(made, tmp_path, wrong, limits, passed, words):
    verdict = judge(made.records, tmp_path / "output", wrong, **limits)
    assert (verdict.passed, verdict.champion, verdict.comparison) == (passed, None, None)
    assert words in verdict.reason


def test_the_champion_is_run_on_the_same_images_even_if_the_registrys_index_is_lost(made, output):
    (output / "registry/manifest.json").unlink()
    verdict = judge(made.records, output, 4)
    assert (verdict.passed, verdict.champion, verdict.champion_score) == (False, 1, 1.0)
    assert (verdict.comparison.lost, verdict.comparison.examples) == (4, 13)


def test_the_champion_is_rescored_on_the_new_data_and_matched_by_name(made, output, tmp_path):
    # `amber` sorts first, so every label number moves.
    source = copy_of(made.source, tmp_path)
    write_classes(source / "train", {"amber": 4})
    write_classes(source / "validation", {"amber": 7})
    verdict = judge(records_of(source, output), output, 1)
    assert (verdict.passed, verdict.champion_score) == (True, 13 / 20)


def test_a_champion_keeps_its_score_when_the_classes_are_renamed(made, output, tmp_path):
    source = copy_of(made.source, tmp_path)
    for folder in list(source.glob("*/*")):
        folder.rename(folder.with_name(folder.name[::-1]))
    verdict = judge(records_of(source, output), output, 9, min=0)
    assert (verdict.passed, verdict.champion_score) == (False, 1)


def test_a_champion_is_not_run_against_its_own_training_images(made, output, tmp_path):
    source = copy_of(made.source, tmp_path)
    for name, other in (
        ("train", "was-train"),
        ("validation", "train"),
        ("was-train", "validation"),
    ):
        (source / name).rename(source / other)
    for path in source.rglob("*.jpg"):
        path.write_bytes(with_comment(path.read_bytes()))
    verdict = judge(records_of(source, output), output)
    assert (verdict.passed, verdict.comparison.excluded) == (False, 24)
    assert verdict.reason.startswith("Too few images for a fair comparison")


def test_the_gate_refuses_broken_data_when_it_is_called_alone(made, output, tmp_path):
    source = copy_of(made.source, tmp_path)
    for split in ("train", "validation"):
        shutil.rmtree(source / split / "blue")
    records = records_of(source, output)
    assert "the class 'blue' had 11 images" in judge(records, output).reason
    assert judge(records, output, data_changes="allow").passed


def test_a_new_model_must_also_match_the_champions_reference(made, output, monkeypatch):
    registry, verdict = Registry(output), judge(made.records, output, 2)
    second = next(output.parent.glob("candidate-2*"))
    assert register(second, verdict, output, "second").reference == 1

    def evaluate_stand_in(export, *arguments, real=version_comparison.evaluate_export):
        if export != registry.folder(2):
            return real(export, *arguments)
        results = read_results("classification", export / "results.npz")
        return EvalOutput(made.evaluation.validation, None, None, results)

    monkeypatch.setattr("tpuline.components.gate.matchup.evaluate_export", evaluate_stand_in)
    shutil.copy(made.export / "training.json", registry.folder(2))
    verdict = judge(made.records, output, 4)
    assert (verdict.passed, verdict.comparison.worse) == (False, False)
    assert (verdict.reference_comparison.version, verdict.reference_comparison.lost) == (1, 4)
    shutil.rmtree(registry.folder(1))
    assert judge(made.records, output, 4).passed


def test_a_damaged_champion_gives_a_verdict_that_may_be_asked_again(made, output):
    flip_a_bit(Registry(output).folder(1) / "saved_model" / "saved_model.pb")
    verdict = judge(made.records, output)
    assert (verdict.passed, verdict.final) == (False, False)
    assert "saved_model.pb is missing or has changed" in verdict.reason


def test_a_model_that_gives_nan_reaches_the_gate_and_is_rejected(made, tmp_path):
    model = copy_of(made.model.folder, tmp_path)
    network = keras.saving.load_model(model / "model.keras")
    network.get_layer("logits").bias.assign(np.full(3, np.nan))
    network.save(model / "model.keras")
    digest = digest_file(model / "model.keras")
    write_manifest(model, made.model.manifest.model_copy(update={"digest": digest}))

    evaluate(model, made.records.folder, tmp_path / "evaluation")
    export(model, made.records.folder, tmp_path / "evaluation", tmp_path / "export")
    verdict = gate(tmp_path / "export", made.records.folder, GateSpec(), tmp_path / "output")
    assert (verdict.passed, verdict.score) == (False, None)
    assert "top1 is NaN" in verdict.reason
