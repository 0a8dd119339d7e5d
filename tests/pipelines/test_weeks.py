"""One project, retrained week after week through the DAG with the default gate."""

import json
import shutil
from pathlib import Path

import pytest
from pictures import write_classes
from projects import own, run, tpuline, write_spec

from tpuline.pipelines.history import read_history
from tpuline.storage.registry import Registry

pytestmark = pytest.mark.e2e


def changes(result):
    return tuple(result.data_changes[key] for key in ("added", "removed", "relabelled"))


def test_the_weeks(tmp_path):
    photos, registry = tmp_path / "photos", Registry(tmp_path / "output")
    spec = write_spec(tmp_path / "spec.yaml", "photos", "output", train={"learning_rate": 0.05})
    values = json.loads(spec.read_text()) | {"model": own("steady")}
    spec.write_text(json.dumps(values | {"train": values["train"] | {"steps": 100}}))
    write_classes(photos, {"red": 33, "green": 33, "blue": 33})
    assert run(spec).outcome == "promoted"

    write_classes(photos, {"red": 10, "green": 10, "blue": 10}, salt="growth")
    growth = run(spec)
    assert (growth.outcome, growth.version, changes(growth)) == ("promoted", 2, (30, 0, 0))
    assert (growth.did["convert"], growth.did["train"]) == ("done", "done")
    assert (growth.comparison["examples"], growth.comparison["excluded"]) == (growth.evaluated, 0)

    write_classes(photos, {"amber": 33})
    new_class = run(spec)
    assert (new_class.outcome, changes(new_class)) == ("promoted", (33, 0, 0))
    assert new_class.comparison["low"] > 0

    trial = run(spec, "train.seed=1", "--no-promote")
    assert (trial.outcome, trial.status, registry.champion().number) == ("evaluated", 0, 3)
    assert trial.comparison["low"] <= 0 <= trial.comparison["high"]
    seed = run(spec, "train.seed=1")
    assert (seed.outcome, seed.version, seed.did["train"]) == ("promoted", 4, "reused")
    history = read_history(tmp_path / "output").runs
    assert [entry.settings for entry in history[2:]] == [{}, {"train.seed": (0, 1)}, {}]

    def stopped(damage):
        kept = shutil.copytree(photos, tmp_path / "kept")
        damage()
        result = run(spec)
        assert (result.outcome, result.status, result.did) == ("rejected", 3, {"validate": "done"})
        assert all(words in result.reason for words in (".jpg", "gate.data_changes=allow"))
        page = Path(result.report).read_text()
        assert "Images since version 4" in page[: page.index("<h2>")]
        shutil.rmtree(photos)
        kept.rename(photos)
        return changes(result)

    red, everything = sorted(photos.glob("red/*")), sorted(photos.glob("*/*"))
    misfile = lambda: [p.rename(photos / "blue" / f"red-{p.name}") for p in red[:35]]  # noqa: E731
    assert stopped(misfile) == (0, 0, 35)
    assert stopped(lambda: shutil.rmtree(photos / "green")) == (0, 43, 0)
    assert stopped(lambda: [path.unlink() for path in everything[::2]]) == (0, 81, 0)

    # With renamed classes, an untrained model still meets the champion at its best.
    for folder in list(photos.iterdir()):
        folder.rename(folder.with_name(folder.name[::-1]))
    untrained = "train.steps=1", "train.learning_rate=1e-9", "gate.min=0"
    worse = run(spec, *untrained)
    assert (worse.outcome, worse.status, changes(worse)) == ("rejected", 3, (0, 0, 0))
    assert worse.comparison["version_score"] == seed.metrics["top1"] > 0.9
    again = run(spec, *untrained)
    assert (again.outcome, again.did, again.export) == (
        "rejected",
        {"validate": "done"},
        worse.export,
    )

    # A person may overrule the gate, and a rollback holds against the next run.
    assert json.loads(tpuline("promote", spec, again.run_id, "--json").stdout)["champion"] == 5
    assert tpuline("rollback", spec).returncode == 0
    assert (run(spec, *untrained).outcome, registry.champion().number) == ("unchanged", 4)

    shutil.rmtree(photos / "rebma")
    upkeep = "train.warm_start=champion", "keep={runs: 1, versions: 1}"
    allowed = run(spec, "gate.data_changes=allow", *upkeep)
    assert (allowed.outcome, changes(allowed), allowed.warm_start) == ("promoted", (0, 33, 0), 4)
    assert allowed.notices[0].startswith("Removed ")
    assert 5 not in [version.number for version in registry.versions()]
    assert not Path(worse.report).exists()
    assert run(spec, *upkeep).outcome == "unchanged"
    assert json.loads(tpuline("rollback", spec, "--json").stdout)["champion"] == 4
