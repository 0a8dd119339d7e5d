"""Rollouts on the loopback cloud, from the commands and from the deploy step."""

import contextlib
import threading

import pytest
from cloud_basics import ApiError
from cloud_projects import GUARDS, HOME, ask_endpoint, cloud_spec, command, steady_load, until
from kfp.dsl import Model
from pictures import encoded, swatch
from serving_client import image

from tpuline.cloud import services
from tpuline.cloud.lease import Lease
from tpuline.cloud.vertex import endpoints
from tpuline.components import deploy
from tpuline.components.context import context_for
from tpuline.components.report import report
from tpuline.components.wrapping import encode
from tpuline.pipelines.vertex import deployments
from tpuline.specs import TpulineError
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.progress import silent
from tpuline.specs.results import RunPlan
from tpuline.storage.workspace import SCRATCH, Workspace

RED = image(encoded(swatch("red", 1)))
CLOUD = ("--on", "vertex")


class Killed(BaseException):
    """Nothing in tpuline catches it, so it leaves things as a kill would."""


@pytest.fixture
def serving_one(google, registered):
    """Version 1 serves, and version 2 has just become the champion."""
    assert command("deploy", registered.spec, "--yes").traffic == {"1": 100}
    registered.add()
    return registered


def step(cloud, version=None, run="run"):
    champion = version and Model(metadata={"version": float(version)})
    deploy.run_task(encode(DeploySpec(canary=30)), encode(cloud.vertex), run, champion)
    return Workspace(SCRATCH, cloud.vertex).run(run).step("deploy").summary


def is_back_on_version_one(google, cloud):
    assert (google.prediction.traffic(), len(google.prediction.running)) == ({1: 100}, 1)
    assert all(split[1] >= 70 for split in google.prediction.splits)
    return cloud.registry().champion().number == google.vertex.default() == 1


def test_deploy_asks_with_the_price_and_makes_a_dedicated_endpoint(google, registered):
    refused = command("deploy", registered.spec, "deploy.max_replicas=2", answer="n\n")
    assert "$159.50 to $319.01 a month" in refused.shown  # 730 hours at half of n1-standard-8.
    assert not google.prediction.endpoints

    done = command("deploy", registered.spec, answer="y\n")
    endpoint = google.prediction.endpoint
    assert (done.status, done.endpoint, done.traffic) == (0, endpoint.name, {"1": 100})
    assert done.url == f"https://{endpoint.dedicated_endpoint_dns}/v1/{endpoint.name}:predict"
    assert endpoint.encryption_spec.kms_key_name == GUARDS["encryption_key"]
    assert endpoint.labels["team"] == "vision"
    photo = encoded(swatch("blue", 1, (2000, 1500)), quality=98)
    assert len(photo) > 1_500_000
    assert ask_endpoint(google, image(photo))[1]["labels"][0] == "blue"

    assert command("deploy", registered.spec, "--yes").traffic == {"1": 100}
    command("deploy", registered.spec, "deploy.machine=e2-standard-2", "--yes")
    [deployment] = endpoint.deployed_models
    assert deployment.dedicated_resources.machine_spec.machine_type == "e2-standard-2"
    assert len(google.asked("DeployModel")) == 2


def test_through_refusals_and_lost_replies_a_model_always_answers(google, registered):
    def faults():
        return {
            **{name: [429, "lost"] for name in ("CreateEndpoint", "DeployModel", "UndeployModel")},
            **{name: [503, 429, "lost"] for name in ("GetEndpoint", "ListOperations")},
        }

    google.faults = faults() | {"Predict": [429, 503, "lost"]}
    assert command("deploy", registered.spec, "--yes").status == 0
    registered.add()
    with steady_load(lambda: ask_endpoint(google, RED)[0]) as versions:
        google.faults = faults()
        assert command("promote", registered.spec, 2, *CLOUD).traffic == {"2": 100}
        until(lambda: versions[-1:] == [2])
        google.faults = faults() | {"DeployModel": [503]}
        back = command("rollback", registered.spec, *CLOUD)
    assert (back.champion, back.traffic, set(versions)) == (1, {"1": 100}, {1, 2})
    canaries = [{1: 70, 2: 30}, {2: 70, 1: 30}]
    assert google.prediction.splits == [{1: 100}, canaries[0], {2: 100}, canaries[1], {1: 100}]
    assert len(google.prediction.endpoints) == len(google.prediction.running) == 1


def wrong(version, reply):
    for row in reply["predictions"] * (version == 2):
        row["probabilities"].reverse()
    return reply


def failing(version, reply):
    if version == 2:
        raise ApiError(500, "No kernel")
    return reply


@contextlib.contextmanager
def exiting(version):
    raise ApiError(400, "Model server exited unexpectedly.")
    yield


@pytest.mark.parametrize(
    ("hook", "fault", "cause"),
    [
        ("on_answer", wrong, "It disagrees with its evaluation on validation example 0"),
        ("on_answer", failing, "The last error: No kernel."),
        ("on_answer", lambda v, reply: reply if v == 1 else {}, "0 predictions for 13 instances"),
        ("start_server", exiting, "Model server exited unexpectedly."),
    ],
)
def test_a_broken_version_goes_and_a_restarted_step_still_fails(
    google, serving_one, hook, fault, cause
):
    setattr(google.prediction, hook, fault)
    for _ in range(2):
        with pytest.raises(
            TpulineError, match=f"Version 2 could not be deployed.*{cause}"
        ) as error:
            step(serving_one, 2)
        assert "Version 1 takes all the traffic, and is the champion" in str(error.value)
        assert is_back_on_version_one(google, serving_one)
    assert len(google.asked("DeployModel")) == 2
    assert "no earlier champion" in command("rollback", serving_one.spec, *CLOUD).reason


def test_a_broken_old_version_does_not_keep_a_sound_one_out(google, serving_one):
    google.prediction.on_answer = lambda version, reply: failing(3 - version, reply)
    assert step(serving_one, 2) == "version 2 passed on 13 examples, and takes all the traffic"


def test_a_first_version_that_is_broken_is_not_left_running(google, registered):
    google.prediction.on_answer = lambda version, reply: wrong(2, reply)
    done = command("deploy", registered.spec, "--yes")
    assert (done.status, google.prediction.traffic(), google.prediction.running) == (1, {}, {})
    assert "Nothing is deployed" in done.reason


def test_without_its_examples_no_version_is_deployed(google, serving_one):
    for name in google.bucket.below(f"{HOME}/records/"):
        del google.bucket.objects[f"{HOME}/records/{name}"]
    assert "is gone" in command("promote", serving_one.spec, 2, *CLOUD).reason
    assert is_back_on_version_one(google, serving_one)
    assert len(google.asked("DeployModel")) == 1


@contextlib.contextmanager
def killed_after(method):
    send = services.Service._send if method != "predict" else services.Service.post

    def and_die(self, name, *more, **options):
        reply = send(self, name, *more, **options)
        if name.endswith(method):
            raise Killed
        return reply

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(services.Service, send.__name__, and_die)
        patch.setattr(Lease, "_replace_own", lambda self, holder: None)
        yield


def test_a_step_that_is_killed_after_each_request_carries_on(google, registered):
    for method in ("create_endpoint", "deploy_model", "predict"):
        with killed_after(method):
            step(registered, 1, "first")
    assert "passed on 13 examples" in step(registered, 1, "first")
    registered.add()
    for method in ("deploy_model", "predict", "undeploy_model"):
        with killed_after(method):
            step(registered, 2)
    assert step(registered, 2) == "version 2 already takes all the traffic"
    assert google.prediction.splits == [{1: 100}, {1: 70, 2: 30}, {2: 100}]
    # An endpoint that is still being made cannot be found, so it may be asked for again.
    assert {request.endpoint_id for request in google.asked("CreateEndpoint")} == {"colours"}
    assert (len(google.prediction.endpoints), len(google.asked("DeployModel"))) == (1, 2)


def test_the_report_goes_back_from_a_step_that_was_killed_for_good(google, serving_one):
    workspace = Workspace(SCRATCH, serving_one.vertex)
    context_for("validate", workspace, "run").record("done", "")
    workspace.run("run").write_plan(RunPlan(key="k", records_key="r", champion=1, deploy=True))
    with killed_after("deploy_model"):
        step(serving_one, 2)
    result = report("colours", workspace, "run")
    assert (result.outcome, result.traffic) == ("failed", {1: 100})
    assert result.reason.startswith("deploy: Version 2 could not be deployed. Its step was killed.")
    assert is_back_on_version_one(google, serving_one)


def test_a_rollback_during_a_rollout_waits_and_wins(google, serving_one):
    notices, workspace = [], Workspace(SCRATCH, serving_one.vertex)
    arguments = workspace, 1, DeploySpec(), silent, notices.append
    rollback = threading.Thread(target=deployments.deploy, args=arguments)

    def interfere():
        serving_one.registry().rollback()
        rollback.start()
        until(lambda: notices)

    google.faults = {"Predict": [interfere]}
    assert "no longer the champion" in step(serving_one, 2)
    rollback.join()
    texts = ["Waiting for run run.", "Version 1 already takes all the traffic."]
    assert [notice.text for notice in notices] == texts
    assert is_back_on_version_one(google, serving_one)


def test_a_lease_lapses_when_its_holder_is_dead_and_not_while_it_lives(google):
    uri, waits = "gs://data/lease", []
    google.bucket.put("lease", b'{"holder": "the dead"}')
    with Lease(uri, "first", waits.append) as first:
        second = threading.Thread(
            target=lambda: Lease(uri, "second", waits.append).__enter__().__exit__()
        )
        second.start()
        second.join(services.scaled_seconds(400))
        first.require()
    second.join()
    assert waits == ["the dead", "first"]


def test_a_run_with_nothing_new_mends_the_endpoint_unless_it_was_undeployed(google, registered):
    assert "version 1 passed" in step(registered, run="a")
    assert command("undeploy", registered.spec, answer="n\n").status == 1
    assert command("undeploy", registered.spec, "--yes").traffic == google.prediction.running == {}
    assert step(registered, run="b") == "there is no new version to deploy"
    registered.add()
    assert "Nothing is deployed" in command("rollback", registered.spec, *CLOUD).shown
    assert len(google.asked("DeployModel")) == len(google.asked("CreateEndpoint")) == 1


def test_an_endpoint_of_someone_else_is_left_alone(google, serving_one):
    google.prediction.endpoint.deployed_models.add(id="7", model="projects/1/models/theirs")
    for action in ("deploy", "undeploy"):
        assert "serves another model too" in command(action, serving_one.spec, "--yes").reason
    assert (len(google.asked("DeployModel")), google.asked("UndeployModel")) == (1, [])


def test_predictions_go_to_the_dedicated_address(monkeypatch):
    hosts = []
    monkeypatch.setattr(services.Service, "post", lambda s, *_, **__: hosts.append(s.host) or {})
    endpoints.predict(endpoints.Endpoint("name", "its.own.goog", (), True), {})
    assert hosts == ["its.own.goog"]


def test_doctor_gives_the_cost_and_notices_drift_and_a_lack_of_quota(google, serving_one):
    def check(name, *overrides):
        checks = command("doctor", serving_one.spec, *overrides).checks
        return next(check for check in checks if check["name"] == name)

    drifted = check("endpoint")
    assert (drifted["status"], drifted["fix"].split()[1]) == ("warning", "deploy")
    assert "Version 1 takes 100% of the traffic. It costs $159.50 a month." in drifted["detail"]
    assert "a rollout needs 24" in check("endpoint-quota", "deploy.max_replicas=3")["detail"]
    serving_one.registry().rollback()
    assert check("endpoint")["status"] == "ok"
    assert check("endpoint", "deploy=null")["fix"].split()[1] == "undeploy"


def test_the_confirmation_of_a_run_names_the_endpoint(google, tmp_path):
    spec = cloud_spec(tmp_path, deploy={"min_replicas": 2})
    shown = command("run", spec, *CLOUD, answer="n\n").shown
    assert "my-project, with an endpoint at $319.01 a month? [y/N]" in shown
    assert "endpoint" not in command("run", spec, *CLOUD, "--no-promote", answer="n\n").shown
