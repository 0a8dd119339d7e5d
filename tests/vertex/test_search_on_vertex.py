"""`tpuline tune` on the loopback cloud."""

import json
from types import SimpleNamespace

import pytest
from cloud_projects import cloud_spec, command, small_net, states
from pictures import write_classes

from tpuline.components.suggest import _share_of_budget

RATES = {"train.learning_rate": [0.05, 1e30]}


@pytest.mark.e2e
def test_a_search_with_a_failing_trial_and_a_killed_launcher_starts_no_job_twice(google, tmp_path):
    machines, vertex = google.machines, google.vertex
    machines.execute, killed = True, []
    photos = write_classes(tmp_path / "photos", {"red": 30, "green": 30, "blue": 30})
    cloud = {"accelerator": "cpu-4", "max_cost_usd": 2, "prices": {"cpu": 0.25}}
    spec = cloud_spec(
        tmp_path, photos.name, **small_net(), cloud=cloud, tune={"parallel": 2, "search": RATES}
    )

    def on_line(name, line):
        if name == "train-op" and " is running" in line and not killed:
            killed.append(machines.kill(machines.running["train-op"][0]))

    machines.on_line = on_line
    google.faults = {"CreateCustomJob": ["lost"], "CreateContext": [503, "lost"]}
    result = command("tune", spec, "--on", "vertex", "--yes", "--wait")
    assert (result.status, result.outcome) == (0, "tuned"), result.shown
    assert sorted(trial["status"] for trial in result.trials) == ["failed", "scored"]
    assert result.best["overrides"] == {"train.learning_rate": 0.05}
    assert "Trial 1 (train.learning_rate=" in result.shown

    started = [
        machines.started.count(name) for name in ("validate-op", "convert-op", "train-op", "job")
    ]
    assert (started, sorted(states(vertex.jobs))) == ([1, 1, 3, 2], ["FAILED", "SUCCEEDED"])
    assert (states(vertex.pipelines), vertex.models) == (["SUCCEEDED"], {})
    # Two dollars buy two hours, for both trials together.
    assert [job.job_spec.scheduling.timeout.seconds for job in vertex.jobs.values()] == [3600] * 2

    tracked = {
        params["train.learning_rate"]: rest
        for params, *rest in google.metadata.experiment_runs().values()
    }
    assert (tracked[0.05][0]["tune_top1"], tracked[0.05][1]) == (
        result.best["metrics"]["top1"],
        "COMPLETE",
    )
    assert tracked[1e30] == [{}, "FAILED"]


def test_the_estimate_is_for_all_trials_and_a_small_budget_is_refused(google, tmp_path):
    spec = cloud_spec(tmp_path, cloud={"accelerator": "v5e-4"}, tune={"search": RATES})
    one, both = (
        command(name, spec, "--on", "vertex", "--yes").estimate for name in ("run", "tune")
    )
    assert both["parts"]["training"]["high"] == pytest.approx(2 * one["parts"]["training"]["high"])
    assert both["timeout_hours"] == 2 * one["timeout_hours"]
    refused = command("tune", spec, "cloud.max_cost_usd=0.6", "--on", "vertex", "--yes")
    assert (refused.status, "covers all 2 trials" in refused.reason) == (2, True)
    assert str(tmp_path) not in json.dumps([str(job) for job in google.vertex.pipelines.values()])


def test_a_batch_that_the_tpu_cannot_take_is_refused_before_the_search(google, tmp_path):
    tune = {"search": {"train.batch_size": [8, 9]}}
    refused = command(
        "tune",
        cloud_spec(tmp_path, cloud={"accelerator": "v5e-4"}, tune=tune),
        "--on",
        "vertex",
        "--yes",
    )
    assert (refused.status, "train.batch_size" in refused.reason, google.vertex.pipelines) == (
        2,
        True,
        {},
    )


def test_time_that_a_finished_trial_left_goes_to_the_rest(monkeypatch):
    from tpuline.components import suggest

    monkeypatch.setattr(suggest.custom_jobs, "of_run", lambda *_: ["job"])
    monkeypatch.setattr(suggest.job_clock, "time_of", lambda *_: SimpleNamespace(running=100))

    def trial(*steps):
        return SimpleNamespace(
            steps=steps, setup=SimpleNamespace(job_seconds=1000), run=SimpleNamespace(id="")
        )

    vertex = SimpleNamespace(timeout_seconds=4000)
    assert _share_of_budget(vertex, 4, [trial("train", "evaluate"), trial("train")]) == 1450
