import contextlib
import csv

import pytest
from cloud_basics import ApiError
from cloud_projects import GUARDS, HOME, command, states, until
from projects import copy_of

from tpuline.pipelines.vertex import batch_prediction


@pytest.fixture
def predict(registered, rivals, tmp_path):
    photos = copy_of(rivals.source / "validation", tmp_path)
    (photos / "blue/empty.jpg").touch()

    def run(*options, model=registered.spec, answer=None):
        (output := tmp_path / "out.csv").unlink(missing_ok=True)
        done = command("predict", model, photos, "--output", output, *options, answer=answer)
        done.table = output.exists() and list(csv.DictReader(output.read_text().splitlines()))
        return done

    return run


def test_a_job_gives_what_this_machine_gives(google, rivals, predict, monkeypatch, capfd):
    monkeypatch.setattr(batch_prediction, "_INSTANCES_A_FILE", 5)
    refused = predict("--on", "vertex", answer="n\n")
    assert "13 inputs on 1 x n1-standard-4, at $0.22 an hour" in capfd.readouterr().err
    assert (refused.table, google.bucket.below(f"{HOME}/predictions")) == (False, [])

    # The connection is lost while it waits, and the same command finds the job again.
    google.faults = {"CreateBatchPredictionJob": [429, "lost"], "GetBatchPredictionJob": [403]}
    google.prediction.start_server = waiting_for(google, google.prediction.start_server)
    assert "the same command finds it" in predict("--on", "vertex", "--yes").reason
    there, here = predict("--on", "vertex", "--yes"), predict(model=rivals.exports[0])
    assert (there.status, there.rows, there.errors) == (2, 14, 1)
    for ours, theirs in zip(here.table, there.table, strict=True):
        assert float(ours.pop("score") or 0) == pytest.approx(float(theirs.pop("score") or 0), 1e-5)
        assert ours == theirs
    [job] = google.prediction.batch_jobs.values()
    assert job.model.endswith("/models/colours@1")
    assert job.encryption_spec.kms_key_name == GUARDS["encryption_key"]
    assert google.bucket.below(f"{HOME}/predictions") == []


def waiting_for(google, start_server):
    def start(version):
        until(lambda: google.asked("GetBatchPredictionJob"))
        return start_server(version)

    return start


def test_a_failed_job_writes_no_file(google, predict):
    @contextlib.contextmanager
    def exiting(version):
        raise ApiError(400, "Model server exited unexpectedly.")
        yield

    google.prediction.start_server = exiting
    done = predict("--on", "vertex", "--yes")
    assert (done.status, done.table) == (1, False)
    assert "ended as failed. Model server exited unexpectedly." in done.reason


def test_ctrl_c_cancels_the_job(google, predict, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(google.prediction, "_run_batch_job", lambda job, version: None)
    monkeypatch.setattr(batch_prediction, "pause", interrupt)
    assert "was cancelled" in predict("--on", "vertex", "--yes").reason
    assert states(google.prediction.batch_jobs) == ["CANCELLED"]
