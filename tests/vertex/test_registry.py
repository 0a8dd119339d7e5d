import itertools
import json
import shlex
import threading
from pathlib import Path

import pytest
from cloud_projects import GUARDS, HOME, cloud_spec, command
from kfp.dsl import Metrics, Model
from projects import stand_in_export

from tpuline.cloud import container_images
from tpuline.cloud.vertex import registry
from tpuline.components import gate, register
from tpuline.components.gate.rules import Decision
from tpuline.components.wrapping import encode
from tpuline.pipelines.vertex.cloud_spec import base_context
from tpuline.specs import GateSpec, TpulineError, load_spec
from tpuline.specs.manifests import Evaluation, Records
from tpuline.storage.atomic import write_text
from tpuline.storage.manifests import read_manifest, write_manifest
from tpuline.storage.registry import ChampionChangedError
from tpuline.storage.workspace import SCRATCH, Workspace

INDEX = f"{HOME}/registry/my-project.us-central1.json"
RECORDS = Records(task="classification", key="records", classes=("a", "b"), examples={}, shards=())


class Cloud:
    def __init__(self, google, folder):
        self.google, self.folder = google, folder
        self.spec = cloud_spec(folder, "gs://data/photos", cloud=GUARDS)
        self.vertex_context = base_context(load_spec(self.spec))
        self.scores = {}

    @property
    def registry(self):
        return registry.open_registry(Workspace(SCRATCH, self.vertex_context))

    def export(self, top1):
        folder = self.folder / f"export-{top1}"
        if not folder.exists():
            stand_in_export(folder, f"digest-of-{top1}-", top1)
            write_text(folder / "saved_model/saved_model.pb", "graph")
        return folder

    def add(self, top1):
        return self.registry.register(self.export(top1), f"run-{top1}", f"key-{top1}").number

    def through_gate(self, top1):
        """Takes a run through its gate, and returns its register step."""
        records, run = self.folder / "records", f"{HOME}/runs/run-{top1}"
        write_manifest(records, RECORDS)
        self.google.bucket.put_folder(records, f"{HOME}/records/records")
        verdict = gate.gate(
            self.export(top1), records, GateSpec(), Workspace(SCRATCH, self.vertex_context)
        )
        self.google.bucket.put(f"{run}/verdict/manifest.json", verdict.model_dump_json().encode())
        exported = Model(uri=self.google.bucket.put_folder(self.export(top1), f"{run}/export"))
        decision = Metrics(uri=f"gs://data/{run}/verdict")
        return lambda: register.run_task(
            encode(self.vertex_context), f"run-{top1}", exported, decision, Model()
        )

    def champion(self):
        champion = self.registry.champion()
        assert champion.number == self.google.vertex.default()
        return champion.metrics["top1"]


@pytest.fixture
def cloud(google, tmp_path, monkeypatch):
    def by_stored_scores(match, versions, champion, metric, limits):
        """These exports have no network to run."""
        versions.download(champion.number)
        return Decision(match.metrics[metric] >= champion.metrics[metric], "")

    def stored_scores(export, *_):
        return read_manifest(export, Evaluation, "evaluation.json").validation

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gate, "Matchup", stored_scores)
    monkeypatch.setattr(gate, "_against_champion", by_stored_scores)
    return Cloud(google, tmp_path)


def test_one_model_with_a_version_and_an_evaluation_for_each_promotion(google, cloud):
    assert [cloud.add(top1) for top1 in (0.5, 0.6, 0.7, 0.7)] == [1, 2, 3, 3]
    assert (len(google.vertex.versions()), cloud.champion()) == (3, 0.7)
    model, [evaluation] = google.vertex.versions()[1], google.vertex.evaluations[2]
    assert evaluation.metrics.struct_value["confidenceMetrics"][0]["recall"] == 0.6
    assert evaluation.metadata.struct_value["pipeline_job_id"] == "run-0.6"
    assert model.encryption_spec.kms_key_name == GUARDS["encryption_key"]
    assert model.labels["team"] == "vision"


@pytest.mark.parametrize("fault", [429, 503, "lost"])
@pytest.mark.parametrize(
    "method", ["UploadModel", "ImportModelEvaluation", "MergeVersionAliases", "GetOperation"]
)
def test_a_fault_adds_one_version(google, cloud, monkeypatch, method, fault):
    if (method, fault) == ("UploadModel", 503):
        monkeypatch.setattr("tpuline.cloud.vertex.models._UPLOAD_SECONDS", 50)
    cloud.add(0.5)
    google.vertex.upload_polls, google.faults[method] = 3, [fault]
    assert (cloud.add(0.6), cloud.champion(), google.faults[method]) == (2, 0.6, [])
    assert (len(google.vertex.versions()), len(google.vertex.evaluations[2])) == (2, 1)


@pytest.mark.parametrize("method", ["GetOperation", "MergeVersionAliases"])
def test_a_step_that_died_half_way_adds_no_second_version(google, cloud, method):
    cloud.add(0.5)
    step = cloud.through_gate(0.6)
    google.faults[method] = [403]
    if method != "GetOperation":
        with pytest.raises(TpulineError, match="403"):
            step()
        assert google.vertex.default() == cloud.registry.champion().number - 1 == 1
        google.bucket.objects.pop(f"{HOME}/runs/run-0.6/steps/register.json")
    step()
    assert (len(google.vertex.versions()), len(google.vertex.evaluations[2]), cloud.champion()) == (
        2,
        1,
        0.6,
    )


def test_the_next_run_moves_an_alias_that_was_left_behind(google, cloud):
    cloud.add(0.5)
    google.faults["MergeVersionAliases"] = [403]
    with pytest.raises(TpulineError):
        cloud.add(0.6)
    cloud.registry.repair()
    assert cloud.champion() == 0.6


@pytest.mark.parametrize("first", [None, 0.1])
@pytest.mark.parametrize("order", list(itertools.permutations((0.6, 0.9))))
@pytest.mark.parametrize("meeting", ["before", "index", "alias"])
def test_overlapping_runs_leave_the_better_model(google, cloud, first, order, meeting):
    """Both pass the gate against one champion. Then one registers in the middle of the other."""
    if first:
        cloud.add(first)
    slow, quick = map(cloud.through_gate, order)
    if meeting == "index":
        google.bucket.write_faults[INDEX] = [quick]
    elif meeting == "alias" and first:
        google.faults["MergeVersionAliases"] = [quick]
    else:
        quick()
    slow()
    assert cloud.champion() == 0.9


def test_runs_that_race_freely(google, cloud):
    steps = [cloud.through_gate(top1) for top1 in (0.7, 0.9, 0.6, 0.8)]
    threads = [threading.Thread(target=step) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert cloud.champion() == 0.9
    described = [version.version_description for version in google.vertex.versions()]
    assert len(described) == len(set(described))


def test_a_stale_verdict_uploads_nothing(google, cloud):
    verdict = gate.Verdict(
        passed=True, reason="", model_digest="", metric="top1", score=1, champion=None
    )
    cloud.add(0.5)
    with pytest.raises(ChampionChangedError):
        cloud.registry.register(cloud.export(0.6), "run", "", verdict)
    assert len(google.vertex.versions()) == 1


def test_promote_and_rollback(google, cloud):
    for top1 in (0.5, 0.6, 0.7):
        cloud.add(top1)
    google.bucket.write_faults[INDEX] = ["lost"]  # It must go back once, not twice.
    assert (
        command("rollback", cloud.spec, "--on", "vertex").champion == google.vertex.default() == 2
    )
    assert (
        command("promote", cloud.spec, "v1", "--on", "vertex").champion
        == google.vertex.default()
        == 1
    )
    assert "has no version 9" in command("promote", cloud.spec, "9", "--on", "vertex").reason
    [name] = (n for n in google.bucket.objects if "0.7" in n and n.endswith("model.keras"))
    del google.bucket.objects[name]
    assert "lacks files" in command("promote", cloud.spec, "3", "--on", "vertex").reason
    assert (cloud.add(0.7), cloud.registry.is_intact(3)) == (3, True)


def test_what_is_done_in_the_console_counts(google, cloud, monkeypatch):
    monkeypatch.setattr(registry, "SETTLING_SECONDS", 0)
    vertex = google.vertex
    for top1 in (0.5, 0.6, 0.7):
        cloud.add(top1)
    vertex.alias(vertex.versions()[0], ["default"])
    del vertex.versions()[2]
    cloud.registry.repair()
    assert (cloud.champion(), [v.number for v in cloud.registry.versions()]) == (0.5, [1, 2])

    foreign = type(vertex.versions()[0])(
        artifact_uri="gs://theirs/model", version_aliases=["default"]
    )
    vertex.add_version(vertex.versions()[0].name, foreign)
    with pytest.raises(ChampionChangedError):
        cloud.registry.register(
            cloud.export(0.9),
            "run",
            "",
            gate.Verdict(passed=True, reason="", model_digest="", metric="", score=1, champion=1),
        )
    cloud.through_gate(0.8)()
    assert b"not made by tpuline" in google.bucket.read(
        f"{HOME}/runs/run-0.8/verdict/manifest.json"
    )
    assert vertex.default() == 3

    vertex.models.clear()
    vertex.evaluations.clear()
    assert (cloud.registry.champion(), cloud.add(0.1), cloud.champion()) == (None, 1, 0.1)


def test_an_index_of_a_newer_format_is_refused(google, cloud):
    google.bucket.put(INDEX, b'{"format_version": 2}')
    with pytest.raises(TpulineError, match="Upgrade tpuline"):
        cloud.add(0.5)
    assert Path(cloud.export(0.5)).exists()
    assert google.vertex.models == {}


@pytest.mark.parametrize(
    "change", ["lost index", "damaged index", "another bucket", "a run in another region"]
)
def test_the_champion_is_never_forgotten(google, cloud, change):
    cloud.add(0.8)
    cloud.add(0.9)
    home = cloud.vertex_context
    if change == "lost index":
        del google.bucket.objects[INDEX]
    elif change == "damaged index":
        google.bucket.put(INDEX, b'{"versions": [{')
    elif change == "another bucket":
        cloud.vertex_context = home.model_copy(update={"home": "gs://data/moved/tpuline/colours"})
    else:
        cloud.vertex_context = home.model_copy(update={"region": "us-east1"})
        google.project.push(container_images.for_serving(cloud.vertex_context))
        assert cloud.add(0.1) == 1
        cloud.vertex_context = home
    assert [v.metrics["top1"] for v in cloud.registry.versions()] == [0.8, 0.9]
    write_manifest(cloud.folder / "records", RECORDS)
    workspace = Workspace(SCRATCH, cloud.vertex_context)
    verdict = gate.gate(cloud.export(0.4), cloud.folder / "records", GateSpec(), workspace)
    assert (verdict.passed, verdict.champion) == (False, 2)


PREBUILT = "us-docker.pkg.dev/vertex-ai/prediction/tf2-cpu.2-15:latest"


def with_serving_image(cloud, image):
    cloud.vertex_context = base_context(load_spec(cloud.spec, [f"cloud.images.serving={image}"]))


def test_a_version_is_registered_with_what_its_image_needs(cloud, google):
    own = "us-central1-docker.pkg.dev/my-project/mine/server:1"
    google.project.push(own)
    for top1, image in ((0.1, "null"), (0.2, own), (0.3, PREBUILT)):
        with_serving_image(cloud, image)
        cloud.add(top1)
    ours, theirs, prebuilt = (version.container_spec for version in google.vertex.versions())
    assert "/tpuline/serving:" in ours.image_uri
    assert (ours.command[-3:], list(theirs.command)) == (["serve", "--host", "0.0.0.0"], [])
    for container in (ours, theirs):
        routes = container.health_route, container.predict_route
        assert (container.ports[0].container_port, routes) == (8080, ("/health", "/predict"))
    assert [field.name for field, _ in prebuilt.ListFields()] == ["image_uri"]


def test_a_champion_with_googles_old_image_is_registered_again(cloud, google):
    with_serving_image(cloud, PREBUILT)
    cloud.add(0.5)
    cloud.add(0.6)
    checks = {check["name"]: check for check in command("doctor", cloud.spec).checks}
    _, *words = shlex.split(checks["serving-image"]["fix"])
    assert [command(*words).champion for _ in range(2)] == [3, 3]
    _, old, new = google.vertex.versions()
    assert (new.artifact_uri, google.vertex.default()) == (old.artifact_uri, 3)
    assert google.project.has_image(new.container_spec.image_uri)
    assert (len(google.vertex.evaluations[3]), cloud.registry.champion().run_keys) == (
        1,
        ("key-0.6",),
    )
    assert cloud.add(0.6) == 3
    google.project.push(later := "us-central1-docker.pkg.dev/my-project/tpuline/serving:later")
    assert command(*words, f"cloud.images.serving={later}").champion == 4
    assert command("rollback", cloud.spec, "--on", "vertex").champion == 1
    assert "and --on vertex" in command("promote", cloud.spec, 1, "--register-again").reason


def test_a_refused_evaluation_does_not_block_a_promotion(cloud, google):
    google.faults["ImportModelEvaluation"] = [(400, "Metrics do not match the schema")]
    cloud.through_gate(0.7)()
    assert (cloud.champion(), google.vertex.evaluations[1]) == (0.7, [])
    [notice] = json.loads(google.bucket.read(f"{HOME}/runs/run-0.7/steps/register.json"))["notices"]
    assert "will not show version 1's metrics" in notice
    assert "do not match the schema" in notice
