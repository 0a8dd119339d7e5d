"""From data to an endpoint's answer. Every step and every server is a process of its own."""

import shutil
import sys
from pathlib import Path

import pytest
from cloud_projects import ask_endpoint, cloud_spec, command, small_net, steady_load
from pictures import encoded, swatch
from serving_client import image

import tpuline

BLUE = image(encoded(swatch("blue", 99)))


def colour_blind_server(folder):
    """A serving image that starts and answers, but sees no colour."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(tpuline.__file__).parent, folder / "tpuline", ignore=ignored)
    with (folder / "tpuline/records/images/decoder.py").open("a") as module:
        module.write(
            "\n\ndef to_jpeg(content):\n"
            "    Image.open(io.BytesIO(content)).convert('L').save(grey := io.BytesIO(), 'JPEG')\n"
            "    return grey.getvalue()\n"
        )
    return [Path(sys.executable), folder]


@pytest.mark.e2e
def test_a_better_model_a_broken_server_and_a_rollback(google, mailbox, tmp_path):
    machines, prediction = google.machines, google.prediction
    machines.execute = True
    google.project.secrets = {"TPULINE_SMTP_URL": mailbox.smtp_url}
    sections = {"deploy": {"canary": 25}, "notify": {"email": "ml@example.com"}}
    spec = cloud_spec(tmp_path, **small_net(), **sections, gate={"min": 0})

    def run(*overrides):
        google.faults = {
            name: [429, "lost"] for name in ("CreateEndpoint", "DeployModel", "UndeployModel")
        }
        return command("run", spec, *overrides, "--on", "vertex", "--yes", "--wait")

    first = run("train.steps=1", "train.learning_rate=1e-4", "export.formats=[litert]")
    assert (first.outcome, first.traffic) == ("promoted", {"1": 100}), first.reason
    assert google.bucket.read(first.export.replace("saved_model", "model.int8.tflite"))
    with steady_load(lambda: ask_endpoint(google, BLUE)[0], pause=1) as versions:
        # The step dies once the endpoint has its request.
        def kill(version):
            prediction.start_server = machines.deployed
            machines.kill(machines.running["deploy-op"][0])
            return machines.deployed(version)

        prediction.start_server = kill
        better = run("train.steps=60")
        assert (better.outcome, better.traffic) == ("promoted", {"2": 100}), better.reason
        assert better.metrics["top1"] == 1 > first.metrics["top1"]
        assert machines.started.count("deploy-op") == 3
        version, answer = ask_endpoint(google, BLUE)
        assert (version, answer["labels"][0]) == (2, "blue")

        machines.images["serving"] = colour_blind_server(tmp_path / "image")
        broken = run("train.steps=70")
        assert (broken.outcome, broken.status, broken.traffic) == ("failed", 1, {"2": 100})
        assert "Version 3 could not be deployed. It disagrees" in broken.reason
        assert mailbox.mails[-1]["Subject"] == "[tpuline] colours: failed"
        assert "Version 2 takes all the traffic" in mailbox.mails[-1].get_content()
        assert command("runs", spec, "--on", "vertex").champion == google.vertex.default() == 2

        del machines.images["serving"]
        back = command("rollback", spec, "--on", "vertex")
        assert (back.champion, back.traffic) == (1, {"1": 100})
    assert {1, 2} <= set(versions) <= {1, 2, 3}
    steady = [{1: 100}, {2: 100}, {2: 100}, {1: 100}]
    canaries = [{1: 75, 2: 25}, {2: 75, 3: 25}, {2: 75, 1: 25}]
    assert (prediction.splits[::2], prediction.splits[1::2]) == (steady, canaries)
    assert len(prediction.endpoints) == len(prediction.running) == 1

    # Each run is in Vertex AI Experiments, and cleaning spares the version that serves.
    assert len(google.asked("CreateContext")) > 3
    cleaned = command("clean", spec, "keep={runs: 1, versions: 1}", "--on", "vertex", "--yes")
    assert [int(version.version_id) for version in google.vertex.versions()] == [1, 3]
    assert any(address.endswith(better.run_id) for address in cleaned.removed)
    assert "on the same 13 images" in command("compare", spec, 1, 3, "--on", "vertex").reason
    assert command("undeploy", spec, "--yes").traffic == prediction.running == {}
