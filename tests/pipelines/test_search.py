"""`tpuline tune` on this machine."""

import json
import subprocess
from pathlib import Path

import pytest
from cloud_projects import command, until
from pictures import write_classes
from projects import COMMAND, own, tpuline, write_spec

pytestmark = pytest.mark.e2e


def test_a_search_survives_a_failing_trial_and_a_kill(tmp_path):
    write_classes(tmp_path / "photos", {"red": 30, "green": 30, "blue": 30})
    tune = {"parallel": 2, "search": {"train.learning_rate": [1e-9, 0.05, 1e30, 1e-8]}}
    spec = write_spec(tmp_path / "spec.yaml", "photos", "output", model=own("steady"), tune=tune)
    output = tmp_path / "output"
    with subprocess.Popen([*COMMAND, "tune", spec], stdout=subprocess.DEVNULL) as first:
        [step, *_] = until(lambda: list(output.glob("searches/*/*/evaluation/manifest.json")))
        first.kill()
    written = step.stat().st_mtime_ns

    done = tpuline("tune", spec, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["outcome"], step.stat().st_mtime_ns) == (0, "tuned", written)
    by_rate = {trial["overrides"]["train.learning_rate"]: trial for trial in result["trials"]}
    assert {rate: trial["status"] for rate, trial in by_rate.items()} == {
        **dict.fromkeys((1e-9, 1e-8, 0.05), "scored"),
        1e30: "failed",
    }
    assert "training diverged" in by_rate[1e30]["reason"]
    assert result["best"] == by_rate[0.05]
    assert "train.learning_rate=0.05" in done.stderr.partition("tuned:")[2]
    page = Path(result["report"]).read_text()
    assert (page.count("<svg"), page.count("<circle")) == (1, 3)

    history = command("runs", spec)
    assert ([run["outcome"] for run in history.runs], history.versions) == (["failed", "tuned"], [])
    assert len(list(output.glob("records/*"))) == 1
    assert len(list(output.glob("models/*/model.keras"))) <= 1  # The kill may have left one.
