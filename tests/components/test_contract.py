"""Every model passes all steps, gives the same weights after a resume, and exports faithfully.

These tests stay in one file so that each model is trained once.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import corpora
import numpy as np
import pytest
import scenes
import tensorflow as tf
from cloud_vertex import SCHEMAS
from contract_models import MODELS, some_inputs, spec_of
from pictures import encoded
from PIL import Image
from serving_client import OPS_OF_215, post, serving, unknown_to_tensorflow_215

from tpuline.cloud.vertex.models import EVALUATION_SCHEMA
from tpuline.components.context import context_for
from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate import gate
from tpuline.components.gate.paired_test import paired_test
from tpuline.components.register import register
from tpuline.components.report import report
from tpuline.components.train import job_for, train
from tpuline.components.validate import validate
from tpuline.components.version_comparison import evaluate_export
from tpuline.pipelines.evaluation import evaluate_version
from tpuline.pipelines.prediction import predict
from tpuline.pipelines.prediction.job import PredictionJob
from tpuline.pipelines.prediction.output import OutputFile
from tpuline.records.cache import Cache
from tpuline.serving.remote import RemoteRunner
from tpuline.specs import GateSpec, InvalidInputError, TpulineError
from tpuline.specs.progress import silent
from tpuline.specs.tasks import task_spec
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import Workspace
from tpuline.trainers.checkpoints import Checkpoint
from tpuline.trainers.example_results import read_results
from tpuline.trainers.export.keras_file import load_keras_model
from tpuline.trainers.tasks import ExportPredictor, KerasPredictor, task_model
from tpuline.trainers.tasks.detection import signatures as detector_export
from tpuline.trainers.workload import SINGLE_HOST


def marked(names):
    """The classifier's steps have tests of their own, and Mask R-CNN takes minutes."""
    slow = ("classifier", "mask-rcnn")
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def only(*names):
    return pytest.mark.parametrize("ran", marked(names), indirect=True)


DETECTORS = only("ssd", "mask-rcnn")


@pytest.fixture(scope="module", params=marked(MODELS))
def ran(request, tmp_path_factory, weights):
    root = tmp_path_factory.mktemp(request.param)
    steps = MODELS[request.param][1]["steps"]
    spec = spec_of(request.param, root, weights, checkpoint_every=steps - 3, eval_every=steps)

    def keep_a_copy(event):
        if event.activity == "training" and event.done > steps - 3 and not (root / "cut").exists():
            shutil.copytree(next(root.glob("output/models/*/checkpoints")), root / "cut")

    records = convert(validate(spec), spec.data, spec.output)
    model = train(records.folder, spec.model, spec.train, spec.output, keep_a_copy)
    scores = evaluate(model.folder, records.folder, root / "evaluation").validation
    exported = export(model.folder, records.folder, root / "evaluation", root / "export")
    network, task = load_keras_model(model.folder, model.manifest), task_model(spec.task)
    yield SimpleNamespace(**locals())
    shutil.rmtree(root)


@only("transformer", "gnmt", "ncf")
def test_it_learns_the_rule_behind_its_data(ran):
    best = task_spec(ran.spec.task).info.best
    assert next(iter(ran.scores.metrics.values())) > 0.8 * best > 8 * ran.scores.baseline


@only("classifier", "multilabel", "ssd", "mask-rcnn")
def test_it_overfits_a_handful_of_images(ran):
    data = ran.records.folder, ran.records.manifest
    predictor = KerasPredictor(ran.network, ran.model.manifest, 6)
    metrics = ran.task.evaluate(predictor, *data, "train", silent).metrics.metrics
    lenient = ("top1", "map", "f1", "box_ap50", "mask_ap50")
    assert min(value for name, value in metrics.items() if name in lenient) > 0.9


def test_scores_in_training_in_evaluation_and_of_the_export_agree(ran):
    during, main = ran.model.manifest.scores[-1].metrics, next(iter(ran.scores.metrics))
    shared = during.keys() & ran.scores.metrics.keys()
    assert {k: during[k] for k in shared} == pytest.approx(
        {k: ran.scores.metrics[k] for k in shared}
    )
    data = ran.records.folder, ran.records.manifest
    served, _, _, results, _ = evaluate_export(ran.root / "export", *data, {}, silent)
    assert served.metrics.keys() == ran.scores.metrics.keys()
    assert served.metrics[main] == pytest.approx(during[main]) != 0
    assert ran.exported.checked_examples == served.evaluated == ran.scores.evaluated
    assert ran.exported.max_difference < 1e-4

    stored = read_results(ran.spec.task, ran.root / "export/results.npz")
    nothing = np.zeros(served.evaluated, bool)
    for name, score in ran.scores.metrics.items():
        test = paired_test(name, stored, results, 1, nothing, nothing)
        assert (test.score, test.version_score) == pytest.approx((score, served.metrics[name]))
        assert (test.worse, test.better) == (False, False)


def resume(ran, output, **changes):
    arguments = (
        ran.records.folder,
        ran.spec.model,
        ran.spec.train.model_copy(update=changes),
        output,
    )
    shutil.copytree(ran.root / "cut", Path(job_for(*arguments).folder, "checkpoints"))
    resumed = train(*arguments)
    assert resumed.manifest.resumed_from == ran.steps - 3
    return resumed


def test_a_resumed_run_ends_as_the_unbroken_one(ran, tmp_path):
    resumed = resume(ran, tmp_path, eval_every=None)
    assert resumed.manifest.history == ran.model.manifest.history
    paths = [max(model.folder.glob("checkpoints/step-*")) for model in (resumed, ran.model)]
    np.testing.assert_equal(*(Checkpoint.parse(path.read_bytes(), "").arrays for path in paths))


def test_it_is_gated_and_registered(ran):
    arguments = ran.root / "export", ran.records.folder
    verdict = gate(*arguments, GateSpec(), ran.spec.output)
    assert (verdict.passed, verdict.score) == (True, next(iter(ran.scores.metrics.values())))
    assert register(ran.root / "export", verdict, ran.spec.output, "run").number == 1


def test_evaluating_it_on_its_whole_source_leaves_out_what_it_trained_on(ran, tmp_path):
    Registry(tmp_path).register(ran.root / "export", "run")
    spec = ran.spec.model_copy(update={"output": str(tmp_path)})
    result = evaluate_version(spec, Workspace(tmp_path))
    assert result.metrics == pytest.approx(ran.scores.metrics, abs=1e-3)
    trained_on = 0 if spec.task == "recommendation" else ran.records.manifest.examples["train"]
    assert (result.evaluated, result.excluded) == (ran.scores.evaluated, trained_on)
    assert "<h2>By " in Path(result.report).read_text()


def test_its_scores_fit_a_schema_of_vertex_ai(ran):
    schema, metrics = task_spec(ran.spec.task).vertex_metrics(ran.scores)
    assert set() < metrics.keys() <= SCHEMAS[EVALUATION_SCHEMA.format(schema)]


def test_its_report_shows_its_own_scores(ran, tmp_path):
    context_for("validate", Workspace(tmp_path), "run").record("done", "")
    shutil.copytree(ran.root / "evaluation", Workspace(tmp_path).run("run").evaluation)
    page = Path(report("name", tmp_path, "run").report).read_text()
    assert f"{ran.scores.evaluated} validation {task_spec(ran.spec.task).info.unit}" in page
    assert all(f">{row.name}<" in page for row in ran.scores.per_class)


def test_the_server_answers_as_predict_does(ran):
    inputs, instances = some_inputs(ran)
    with serving(ran.root / "export") as url:
        status, rows = post(url, instances)
    assert status == 200
    for row, expected in zip(rows, predict(ran.root / "export", inputs), strict=True):
        if ran.spec.task == "translation":
            ours = row["translation"], row["score"]
        else:
            ours = row.get("labels", row.get("items"))[0], row["scores"][0]
        assert ours == (expected.translation or expected.label, pytest.approx(expected.score, 1e-3))
        if expected.objects:
            assert row["count"] == len(expected.objects)
            assert row["boxes"][0] == pytest.approx(expected.objects[0].box, abs=0.1)


def test_a_deployment_passes_the_canary_check_and_a_csv_has_its_answers(ran, tmp_path):
    def ask(signature, instances):
        reply = post(url, instances, parameters={"signature_name": signature})[1]
        return json.loads(json.dumps(reply), parse_int=float)  # As Vertex AI passes it on.

    folder, (inputs, _) = ran.root / "export", some_inputs(ran)
    with serving(folder) as url:
        remote = ExportPredictor(RemoteRunner(folder / "saved_model", ask), ran.exported.classes)
        data = np.load(folder / "sample.npy"), ran.records.folder, ran.records.manifest
        assert ran.task.check_export(remote, *data, silent) < 1e-4
        with Cache() as cache:
            job = PredictionJob(folder / "saved_model", inputs, cache)
            answers = job.predict(remote.runner, next(job.batches()))
            OutputFile(str(tmp_path / "out.csv"), job, []).write(answers, print)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [bool(row[job.info.prediction_columns[0]]) for row in rows].count(True) >= 2
    assert [row["error"] for row in rows] == [""] * 3


@only("multilabel")
def test_its_litert_files_keep_the_thresholds_and_the_score(ran, tmp_path):
    folders = ran.model.folder, ran.records.folder, ran.root / "evaluation", tmp_path / "export"
    int8 = export(*folders, formats=["litert"]).formats[-1]
    assert int8.metrics["f1"] == pytest.approx(ran.scores.metrics["f1"], abs=0.1)
    about = json.loads((tmp_path / "export/model.json").read_text())
    assert about["thresholds"] == list(ran.model.manifest.thresholds)


@only("ncf")
def test_the_server_scores_given_items_by_the_second_signature(ran):
    with serving(ran.root / "export") as url:
        _, [top] = post(url, ["u5"])
        asked = [{"user": "u5", "item": top["items"][:count]} for count in (3, 1)]
        for where in ({"signature_name": "score"}, {"parameters": {"signature_name": "score"}}):
            _, rows = post(url, asked, **where)
            assert rows == [pytest.approx(top["scores"][:count], 1e-3) for count in (3, 1)]
        status, error = post(url, [{"user": "u5", "item": "i1"}], signature_name="score")
    assert (status, error) == (400, "instances[0]: item must be a list of one or more strings.")


def test_the_export_holds_only_ops_that_tensorflow_215_has(ran):
    assert unknown_to_tensorflow_215(ran.root / "export/saved_model") == set()


@pytest.fixture(scope="session")
def tensorflow_215(tmp_path_factory):
    """The command that runs `tensorflow_215.py` in a clean install, which needs Python 3.11."""
    folder = tmp_path_factory.mktemp("tensorflow-215")
    python = os.environ.get("TPULINE_TEST_PYTHON_311", sys.executable)
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "tensorflow-cpu==2.15.1"], check=True)
    script = [folder / "bin/python", "-I", OPS_OF_215.with_name("tensorflow_215.py")]
    assert subprocess.check_output([*script, "ops"], text=True) == OPS_OF_215.read_text()
    yield script
    shutil.rmtree(folder)


@pytest.mark.slow
def test_the_real_tensorflow_215_gives_the_same_answers(ran, tensorflow_215):
    instances = [one for one in some_inputs(ran)[1] if isinstance(one, dict)]
    with serving(ran.root / "export") as url:
        _, rows = post(url, instances)
    request = json.dumps({"instances": instances}).encode()
    command = [*tensorflow_215, ran.root / "export/saved_model"]
    theirs = json.loads(subprocess.check_output(command, input=request))
    assert theirs.keys() == rows[0].keys()
    for name, column in theirs.items():
        ours = np.array([row[name] for row in rows])
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, column, rtol=1e-3, atol=1e-3, err_msg=name)
        else:
            assert ours.tolist() == column, name


WITHOUT_TPULINE = """
import json, sys
sys.modules["tpuline"] = None
import tensorflow as tf

serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
found = serve(image_bytes=tf.constant([open(path, "rb").read() for path in sys.argv[2:]]))
found["labels"] = [[name.decode() for name in row] for row in found["labels"].numpy()]
print(json.dumps(found, default=lambda tensor: tensor.numpy().tolist()))
"""


@only("mask-rcnn")
def test_the_export_answers_in_the_upright_originals_pixels_without_tpuline(ran, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = scenes.picture(2).resize((288, 192)).rotate(90, expand=True)
    (tmp_path / "phone.jpg").write_bytes(encoded(large, exif=exif, quality=95))
    paths = (
        ran.root / "export/saved_model",
        ran.root / "data/train2017/2.jpg",
        tmp_path / "phone.jpg",
    )
    outputs = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_TPULINE, *paths]))
    assert (outputs["image_size"], np.shape(outputs["masks"])) == (
        [[96, 64], [288, 192]],
        (2, 4, 28, 28),
    )
    for n, scale in enumerate((1, 3)):
        assert outputs["count"][n] == np.count_nonzero(outputs["scores"][n])
        for label, box in scenes.shapes(2):
            at = outputs["labels"][n].index(label)
            assert outputs["category_ids"][n][at] == scenes.IDS[label]
            np.testing.assert_allclose(np.divide(outputs["boxes"][n][at], scale), box, atol=7)


@DETECTORS
def test_predict_lists_and_draws_the_objects(ran, tmp_path):
    image = shutil.copy(ran.root / "data/train2017/4.jpg", tmp_path)
    (tmp_path / "5.jpg").touch()
    outputs, broken = predict(ran.root / "export", [tmp_path], min_score=0.3, draw=tmp_path)
    assert (broken.error, broken.drawing) == ("the file is empty", None)
    assert {(o.label, o.category_id) for o in outputs.objects} == {("green", 3), ("blue", 17)}
    sizes = {o.mask and o.mask.size for o in outputs.objects}
    assert sizes == {"ssd": {None}, "mask-rcnn": {(64, 96)}}[ran.spec.model.name]
    before, after = (np.array(Image.open(path), int) for path in (image, outputs.drawing))
    left, top, _, bottom = outputs.objects[0].box
    assert np.abs(after - before)[round(top) : round(bottom), round(left)].mean() > 30


@DETECTORS
def test_a_batch_without_objects_has_a_finite_loss_and_gradients(ran):
    data = ran.records.folder, ran.records.manifest
    inputs, _ = next(
        iter(ran.task.workload(*data, ran.model.manifest.recipe, None).batches(SINGLE_HOST, 0))
    )
    kept = ("pixels", "extent", "noise", "anchors")
    empty = {
        name: value if name in kept else tf.zeros_like(value) for name, value in inputs.items()
    }
    with tf.GradientTape() as tape:
        losses = ran.network(empty, training=True)
    gradients = tape.gradient(losses, ran.network.trainable_variables, unconnected_gradients="zero")
    assert np.isfinite(losses).all()
    assert np.min(losses) > 0
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@only("ssd")
def test_an_export_with_other_preprocessing_is_never_finished(ran, tmp_path, monkeypatch):
    def mirrored(*given, view=detector_export.preprocess_for_eval):
        inputs, size = view(*given)
        return inputs | {"pixels": inputs["pixels"][:, ::-1]}, size

    monkeypatch.setattr(detector_export, "preprocess_for_eval", mirrored)
    with pytest.raises(TpulineError, match="disagrees with the evaluated model"):
        export(ran.model.folder, ran.records.folder, ran.root / "evaluation", tmp_path / "export")


@only("ssd")
def test_tasks_are_not_mixed(ran, made):
    with pytest.raises(InvalidInputError, match="and the task is classification"):
        train(made.records.folder, ran.spec.model, ran.spec.train, ran.spec.output)
    with pytest.raises(TpulineError, match="it is for classification"):
        evaluate_export(made.export, ran.records.folder, ran.records.manifest, {}, silent)
    with pytest.raises(InvalidInputError, match="--draw is for a detector"):
        predict(made.export, [ran.root / "data"], draw=ran.root / "drawn")


@only("transformer")
def test_predict_translates_line_for_line(ran, tmp_path):
    source, target = corpora.pairs()[0]
    (tmp_path / "a.en").write_bytes(f"\ufeff{source}\r\n\n{'sea ' * 300}\n".encode())
    first, empty, long, given = predict(ran.root / "export", [tmp_path / "a.en", f" {source}"])
    assert (first.translation, empty.translation, given.translation) == (target, "", target)
    assert (first.truncated, long.truncated) == (False, True)
    with pytest.raises(InvalidInputError, match=r"b\.en is not a file"):
        predict(ran.root / "export", [tmp_path / "b.en"])


@only("ncf")
def test_predict_recommends_unseen_items_and_popular_ones_to_a_stranger(ran):
    known, stranger = predict(ran.root / "export", ["u5", "nobody"], top=100)
    rows = corpora.interactions()
    seen = {item for user, item, _ in rows if user == "u5"}
    items = [guess.label for guess in known.top]
    assert (known.known_user, len(set(items) - seen)) == (True, 100)
    assert {f"i{n}" for n in range(50, 60)} - seen <= set(items[:10])
    counts = Counter(item for n, (_, item, _) in enumerate(rows) if n % 8 != 7)
    assert stranger.known_user is False
    assert [counts[g.label] for g in stranger.top] == sorted(counts.values(), reverse=True)[:100]


@only("ncf", "transformer")
def test_a_champion_is_scored_on_records_that_number_things_otherwise(ran, tmp_path):
    rows = [("new", "i1", 1), ("new", "fresh", 2), *corpora.interactions()[::-1]]
    corpora.write_interactions(tmp_path / "data/ratings.csv", rows)
    corpora.write_pairs(tmp_path / "data/train", [*corpora.pairs(), ("zzz " * 3, "yyy " * 3)])
    folder, records = corpora.stored(corpora.look(ran.spec.task, tmp_path / "data"), tmp_path)
    scores = evaluate_export(ran.root / "export", folder, records, {}, silent).metrics
    main = next(iter(scores.metrics))
    assert scores.metrics[main] == pytest.approx(ran.scores.metrics[main], rel=0.1)
    with pytest.raises(InvalidInputError, match="the ids in it mean something else"):
        evaluate(ran.model.folder, folder, tmp_path / "evaluation")


@pytest.mark.slow
@pytest.mark.parametrize("ran", list(MODELS)[1:], indirect=True)
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_each_engine_on_three_devices_takes_the_same_last_steps(ran, backend, tmp_path):
    resumed = resume(ran, tmp_path, backend=backend, devices=3).manifest
    assert (resumed.hardware.engine, resumed.hardware.devices) == (backend, 3)
    assert resumed.history[-1].loss == pytest.approx(ran.model.manifest.history[-1].loss, rel=0.01)
    assert resumed.scores[-1].metrics == pytest.approx(
        ran.model.manifest.scores[-1].metrics, rel=0.05, abs=0.02
    )
