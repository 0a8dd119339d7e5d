"""A frozen backbone from week to week. Random weights tell these flat colours apart."""

import csv
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from pictures import encoded, scene, write_classes, write_colours
from PIL import Image, ImageOps
from projects import copy_of, make_spec, recipe_of

from tpuline.components.context import context_for
from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate import gate
from tpuline.components.report import report
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.components.version_comparison import evaluate_export
from tpuline.pipelines.prediction import predict
from tpuline.specs import GateSpec
from tpuline.specs.progress import silent
from tpuline.specs.tasks import task_spec
from tpuline.storage.manifests import write_manifest
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import Workspace
from tpuline.trainers.classifiers import head_training
from tpuline.trainers.workload import SINGLE_HOST


def trained(spec):
    """The model, and how many images went through the backbone."""
    extracted = Counter()

    def count(event):
        if event.activity == "extracting features" and event.done == event.total:
            extracted["images"] += event.total

    records = convert(validate(spec), spec.data, spec.output).folder
    model = train(records, spec.model, spec.train, spec.output, count)
    return SimpleNamespace(**vars(model), records=records, extracted=extracted["images"])


def head_of(model):
    return keras.saving.load_model(model.folder / "model.keras").get_layer("logits").get_weights()


@pytest.fixture(scope="module")
def second_week(made, weights, tmp_path_factory):
    """`made` has 24 training images. Now one has a wrong label, and six images are new."""
    root = tmp_path_factory.mktemp("second-week")
    source = copy_of(made.source, root)
    shutil.copytree(Workspace.of(made.spec.output).cache, root / "output/cache")
    (source / "train/red/0.jpg").rename(source / "train/blue/was-red.jpg")
    write_classes(source / "train", {"green": 1}, "new")
    write_classes(source / "validation", {"amber": 3}, "new")
    for path in (source / "validation/amber").iterdir():
        path.rename(source / "validation/red" / path.name)
    (source / "validation/amber").rmdir()
    violet = Image.blend(scene(1), Image.new("RGB", (160, 120), "violet"), 0.85)
    (source / "train/red/scene.jpg").write_bytes(encoded(violet, quality=95))
    mirrored = encoded(ImageOps.mirror(violet), quality=95)
    (source / "validation/red/mirrored.jpg").write_bytes(mirrored)
    spec = make_spec(source, root / "output", weights)
    model, run = trained(spec), Workspace(root / "output").run("run")
    evaluate(model.folder, model.records, run.evaluation)
    export(model.folder, model.records, run.evaluation, run.export)
    Registry(root / "output").register(made.export, "first")
    verdict = gate(run.export, model.records, GateSpec(), spec.output)
    write_manifest(run.verdict, verdict)
    context_for("validate", Workspace(root / "output"), "run").record("done", "")
    yield SimpleNamespace(**locals(), result=report("name", spec.output, "run"))
    shutil.rmtree(root)


def test_only_new_images_cost_a_pass_and_the_model_is_that_of_an_empty_cache(second_week, tmp_path):
    assert second_week.model.extracted == 2 * 5 + 4  # Five views of each new training image.
    fresh = trained(second_week.spec.model_copy(update={"output": str(tmp_path)}))
    assert fresh.extracted == 26 * 5 + 17
    np.testing.assert_equal(head_of(fresh), head_of(second_week.model))


def test_the_wrong_label_is_the_first_suspect_and_is_shown(second_week):
    with open(second_week.result.suspect_labels, encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["file"], first["label"], first["suggested"]) == ("was-red.jpg", "blue", "red")
    assert 'alt="was-red.jpg"' in Path(second_week.result.report).read_text()


def test_a_mirrored_copy_is_reported_and_left_out_of_the_comparison(second_week):
    [leak] = second_week.model.manifest.analysis.leaks
    assert (leak.name, leak.original, leak.mirrored) == ("mirrored.jpg", "scene.jpg", True)
    comparison = second_week.verdict.comparison
    assert (comparison.examples, comparison.excluded) == (16, 1)


def test_the_report_says_how_far_the_new_images_lie(second_week):
    drift = second_week.result.drift
    assert (drift.known.images, drift.known.unfamiliar) == (13, 0)
    assert (drift.new.images, drift.new.unfamiliar) == (3, 3)
    assert "3 (100%)" in Path(second_week.result.report).read_text()


def test_the_champion_gives_on_cached_features_what_its_export_gives(made):
    arguments = made.export, made.records.folder, made.records.manifest, {}, silent
    served = evaluate_export(*arguments)
    cached = evaluate_export(*arguments, Workspace.of(made.spec.output).feature_cache)
    np.testing.assert_allclose(cached.first_outputs, served.first_outputs, atol=1e-4)
    np.testing.assert_allclose(cached.distances, served.distances, atol=1e-2)


def test_predict_flags_a_strange_image_and_withholds_an_unsure_answer(made, tmp_path):
    paths = made.source / "validation/red/0.jpg", write_classes(tmp_path, {"amber": 1})
    red, amber = predict(made.export, paths)
    assert (red.label, red.unfamiliar, amber.unfamiliar) == ("red", False, True)
    sure, unsure = (predict(made.export, paths[:1], min_score=least)[0] for least in (0.5, 1))
    assert [one.label for one in sure.top] == ["red"]
    assert (unsure.label, unsure.top) == (None, ())
    assert task_spec("classification").format_prediction(unsure, 1).endswith("no class reaches 1")


@pytest.mark.parametrize(
    ("train", "expected"),
    [({}, [1, 2, 3, 4, 0, 1]), ({"min_crop_area": 1, "flip": True}, [0.5] * 6)],
)
def test_every_epoch_has_each_image_once_in_the_next_view(train, expected):
    views = {view: np.full((8, 1), float(view)) for view in range(5)}
    arguments = views, np.arange(8), recipe_of(8, batch_size=8, **train), SINGLE_HOST
    batches = head_training._training_batches(*arguments, 0)
    epochs = [next(batches) for _ in expected]
    assert [features.mean() for features, _ in epochs] == expected
    assert all(sorted(labels) == list(range(8)) for _, labels in epochs)
    np.testing.assert_equal(next(head_training._training_batches(*arguments, 3)), epochs[3])


def test_a_checkpoint_of_the_whole_network_is_continued(made, weights, tmp_path):
    """A run of less than an epoch trains on pixels, as every run of the first release did."""
    short, longer = (
        trained(make_spec(made.source, tmp_path, weights, train={"steps": steps, "ema": 0.5}))
        for steps in (2, 3)
    )
    assert (short.extracted, short.manifest.analysis) == (0, None)
    assert (longer.extracted, longer.manifest.resumed_from) == (2 * 24 + 13, 2)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_several_devices_extract_the_same_features(backend, made, weights, tmp_path):
    settings = {"backend": backend, "devices": 2, "eval_every": 10}
    model = trained(
        make_spec(write_colours(tmp_path / "d"), tmp_path / "o", weights, train=settings)
    )
    assert model.manifest.scores[-1].metrics["top1"] == 1
    ours, theirs = (np.load(m.folder / "familiar.npy") for m in (model, made.model))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
