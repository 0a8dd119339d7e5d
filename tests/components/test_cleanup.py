"""Cleaning, on weeks of real data whose models are stand-ins."""

import contextlib
import itertools
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from cloud_projects import command
from pictures import swatch
from projects import stand_in_export, write_spec

from tpuline.components.cleanup import clean
from tpuline.components.convert import convert
from tpuline.components.run_plan import plan_run
from tpuline.components.validate import validate
from tpuline.specs import TpulineError, load_spec
from tpuline.specs.manifests import TrainedModel
from tpuline.specs.results import StepRecord
from tpuline.specs.retention import Retention
from tpuline.storage.manifests import write_manifest
from tpuline.storage.registry import Registry, with_version
from tpuline.storage.workspace import Workspace
from tpuline.trainers.classifiers.feature_cache import cached_features


class Project:
    """Each week brings twelve PNG photos, and those of four weeks ago go."""

    def __init__(self, root):
        self.photos, self.week = root / "photos", 0
        keep = {"keep": {"runs": 2, "versions": 2}, "gate": {"data_changes": "allow"}}
        self.path = write_spec(root / "spec.yaml", "photos", "output", **keep)
        self.workspace, self.registry = Workspace(root / "output"), Registry(root / "output")

    def run(self, promote=True):
        self.week += 1
        for split, colour, n in itertools.product(
            ("train", "validation"), ("red", "blue"), range(3)
        ):
            (folder := self.photos / split / colour).mkdir(parents=True, exist_ok=True)
            seed = [self.week, len(split), len(colour), n]
            swatch(colour, seed).save(folder / f"{self.week}-{n}.png")
            (folder / f"{self.week - 4}-{n}.png").unlink(missing_ok=True)
        run, spec = self.workspace.run(f"20260101-{self.week:06d}"), load_spec(self.path)
        run.write_step(StepRecord(name="validate", status="done", started=time.time()))
        scan = validate(spec, remember=True)
        run.write_plan(plan := plan_run(spec, scan, None))
        convert(scan, spec.data, spec.output)
        images = np.arange(12 * max(0, self.week - 4), 12 * self.week)
        cached_features(
            f"{self.workspace.feature_cache}/a", images, 64, lambda rows: [np.ones((len(rows), 64))]
        )
        trained = TrainedModel(
            **{
                "key": plan.model_key,
                "digest": f"model-{self.week}",
                "records_key": plan.records_key,
            },
            **{"recipe": plan.recipe, "classes": ("blue", "red"), "history": (), "resumed_from": 0},
        )
        write_manifest(self.workspace.model(trained.key), trained)
        write_manifest(self.workspace.model(trained.key) / "checkpoints", trained, "training.json")
        write_manifest(run.export, trained, "training.json")
        shutil.copy(self.workspace.records(plan.records_key) / "examples.parquet", run.export)
        (run.export / "variables").write_bytes(bytes(1 << 20))
        stand_in_export(run.export, trained.digest)
        if promote:
            self.registry.register(run.export, run.id, plan.key)
        run.write_step(StepRecord(name="register", status="done", started=time.time()))
        return run

    def clean(self, *overrides, **options):
        return clean(self.workspace, Retention.of(load_spec(self.path, overrides)), **options)

    def versions(self):
        return [version.number for version in self.registry.versions()]

    def size(self):
        files = (path.stat() for path in self.workspace.root.rglob("*") if path.is_file())
        return sum({status.st_ino: status.st_size for status in files}.values())

    def count(self, folder):
        return len(list((self.workspace.root / folder).iterdir()))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    for _ in range(5):
        project.run()
    return project


def test_over_twenty_weeks_the_output_stops_growing(tmp_path):
    project, sizes, files = Project(tmp_path), [], []
    for _ in range(20):
        project.clean(own_run=project.run().id)
        sizes.append(project.size())
        files.append(len(list(project.workspace.root.rglob("*"))))
    assert len(set(files[8:])) == 1
    assert max(sizes[12:]) < sizes[11] + 10_000
    assert (project.versions(), project.count("runs"), project.count("records")) == ([19, 20], 2, 2)


def test_it_only_lists_without_yes_and_frees_what_it_listed(project):
    before, listed = project.size(), command("clean", project.path)
    assert (listed.dry_run, project.size()) == (True, before)
    assert "Would remove 3 versions, 3 runs, 3 models" in listed.shown
    removed = command("clean", project.path, "--yes")
    assert (removed.removed, removed.bytes) == (listed.removed, listed.bytes)
    assert not any(map(os.path.exists, removed.removed))
    # A version and its run share their large file, which counts once.
    assert 3 << 20 < removed.bytes == pytest.approx(before - project.size(), rel=0.02)
    assert command("clean", project.path, "--yes").removed == []


def test_what_a_rollback_and_the_gate_need_stays(project):
    project.registry.promote(1)
    with_reference = project.registry.version(2).model_copy(update={"reference": 3})
    project.registry._update_index(lambda index: with_version(index, with_reference))
    project.registry.promote(2)
    project.clean("keep.versions=1", "keep.runs=1")
    assert (project.versions(), project.count("models"), project.count("runs")) == (
        [1, 2, 3, 5],
        4,
        4,
    )
    assert project.registry.rollback().number == 1
    project.run()
    assert project.versions()[-1] == 6


def test_the_champions_features_stay_if_its_run_reused_the_model(project):
    trained = project.run(promote=False)
    reusing = project.workspace.run("20260102-000000")
    reusing.write_step(StepRecord(name="validate", status="done", started=time.time()))
    reusing.write_plan(trained.plan())
    project.registry.register(trained.export, reusing.id)
    for _ in range(2):
        project.clean("keep.runs=1")
    features = cached_features(f"{project.workspace.feature_cache}/a", np.arange(24, 72), 64, None)
    assert features.min() == 1


def test_what_a_live_run_uses_stays(project):
    live = project.run(promote=False)
    for _ in range(3):
        project.run()
    with live.running():
        project.clean("keep.versions=1", "keep.runs=1")
        assert project.versions() == [5, 7, 8]  # It is compared with version 5.
        assert project.workspace.records(live.plan().records_key).exists()
        assert project.workspace.model(live.plan().model_key).exists()
        (live.path / "plan.json").unlink()
        with pytest.raises(TpulineError, match="still reading its data"):
            project.clean()


def test_what_the_user_made_or_named_stays(project):
    root = project.workspace.root
    own = [root / "runs/notes", root / "models/best", root / "records/0123456789abcdef"]
    for folder in own:
        folder.mkdir()
    project.clean(f"model.weights={project.registry.folder(1)}/saved_model")
    assert (project.versions(), all(map(Path.exists, own))) == ([1, 4, 5], True)


class Killed(BaseException):
    pass


def test_it_can_be_killed_before_any_change_to_the_disk(project, tmp_path, monkeypatch):
    root, pristine = project.workspace.root, tmp_path / "pristine"
    shutil.copytree(root, pristine)
    complete = project.clean(dry_run=True).removed
    for moment in itertools.count():
        shutil.rmtree(root)
        shutil.copytree(pristine, root)
        changes = itertools.count()

        def dying(change, changes=changes, moment=moment):
            def call(*arguments, **options):
                if next(changes) >= moment:
                    raise Killed
                return change(*arguments, **options)

            return call

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("rename", "replace", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            project.clean()
            break
        assert all(map(project.registry.is_intact, project.versions()))
        project.clean()
        assert not any(map(os.path.exists, (*complete, project.workspace.trash)))
        assert (project.versions(), project.registry.rollback().number) == ([4, 5], 4)
    assert moment > 20
