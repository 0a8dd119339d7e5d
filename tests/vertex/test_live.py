"""The one test that uses Google Cloud, and spends money. docs/vertex.md says how to run it."""

import json
import os
import shlex
import time

import pytest
from pictures import write_colours
from projects import tpuline

from tpuline.specs import load_spec

SETTINGS = shlex.split(os.environ.get("TPULINE_LIVE", ""))


@pytest.mark.live
@pytest.mark.skipif(not SETTINGS, reason="TPULINE_LIVE is not set")
def test_on_google_cloud(tmp_path, monkeypatch):
    monkeypatch.delenv("NO_GCE_CHECK")
    write_colours(tmp_path / "photos")
    spec = tmp_path / "spec.yaml"
    values = {
        "name": f"tpuline-live-{int(time.time())}",
        "task": "classification",
        "data": {"source": "photos"},
        "model": {"name": "resnet18", "image_size": 32},
        "train": {"steps": 100, "batch_size": 16},
        "gate": {"min": 0},
        "cloud": {"max_cost_usd": 10},
        "deploy": {},
        "schedule": {"cron": "0 3 1 1 *"},
    }
    spec.write_text(json.dumps(values))

    def ask(*words, more=()):
        done = tpuline(*words, spec, *SETTINGS, *more, "--json")
        print(done.stderr)
        assert done.returncode == 0
        return json.loads(done.stdout)

    ask("build-images")
    assert ask("doctor")["ready"]
    cloud = ("--on", "vertex")
    try:
        first, second = (ask("run", more=(*cloud, "--yes", "--wait")) for _ in range(2))
    finally:
        assert ask("undeploy", more=("--yes",))["traffic"] == {}
    assert first["traffic"] == second["traffic"] == {"1": 100}
    assert (first["outcome"], second["outcome"]) == ("promoted", "unchanged")
    assert ask("runs", more=cloud)["champion"] == 1
    ask("logs", more=(*cloud, "--raw"))
    photo = tmp_path / "photos/validation/red/0.jpg"
    [expected] = json.loads(tpuline("predict", first["export"], photo, "--json").stdout)[
        "predictions"
    ]
    spec.write_text(load_spec(spec, SETTINGS).model_dump_json())  # `predict` takes no overrides.
    done = tpuline("predict", spec, photo, "-o", tmp_path / "out.jsonl", *cloud, "--yes")
    assert done.returncode == 0, done.stderr
    answer = json.loads((tmp_path / "out.jsonl").read_text())
    assert answer["label"] == expected["label"]
    assert answer["score"] == pytest.approx(expected["score"], abs=1e-3)
    uploaded = f"data.source={first['upload']['addresses']['data.source']}"
    try:
        assert ask("schedule", "apply", more=(uploaded, "--yes"))["created"]
        assert not ask("schedule", "apply", more=(uploaded, "train.steps=101", "--yes"))["created"]
        assert ask("schedule", "pause")["state"] == "paused"
    finally:
        ask("schedule", "delete")
