"""The train step against Vertex AI's job service. Unless told to, the jobs run no code."""

import json
import os
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import cloud_limits
import pytest
from cloud_projects import HOME, cloud_spec, small_net, states, until
from cloud_vertex import age, move
from kfp.dsl import Dataset, Model

from tpuline.cloud.vertex import custom_jobs
from tpuline.components import job_clock, train_on_vertex
from tpuline.components.convert import convert
from tpuline.components.validate import validate
from tpuline.components.wrapping import encode
from tpuline.pipelines.vertex import cloud_spec as adapting
from tpuline.pipelines.vertex import model_inputs, submitting
from tpuline.specs import InvalidInputError, TpulineError, load_spec
from tpuline.specs.accelerators import SLICES
from tpuline.specs.machines import MACHINES
from tpuline.specs.progress import silent
from tpuline.storage.workspace import SCRATCH, Workspace
from tpuline.trainers.job_spec import JobOutcome, PeerLostError, WorkerStatus

QUOTA = "The following quota metrics exceed quota limits: custom_model_training_tpu_v5e"
STOCKOUT = "Resources are insufficient in region: us-central1. Please try a different region."


@pytest.fixture
def step(google, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train_on_vertex, "_RETRY_SECONDS", (1, 1))

    def prepare(**changes):
        changes["cloud"] = {"accelerator": "v5e-8", **changes.get("cloud", {})}
        spec = load_spec(cloud_spec(tmp_path, **changes))
        vertex_context, needed = (
            submitting._pin_images(adapting.resolve_context(spec)),
            model_inputs.collect_model_inputs(spec.task, spec.model),
        )
        needed.upload(vertex_context, silent)
        prepare.vertex_context = vertex_context
        records = convert(validate(spec), spec.data, spec.output).folder
        uri = google.bucket.put_folder(records, f"{HOME}/records/{records.name}")
        arguments = (
            encode(needed.model),
            encode(adapting.job_train_spec(spec, vertex_context)),
            encode(vertex_context),
        )

        def run(run_id="run-1"):
            trained, links = Model(), tmp_path / f"{run_id}.json"
            train_on_vertex.run_task(
                *arguments, run_id, Dataset(uri=uri), trained, str(links), planned=False
            )
            record = google.bucket.read(f"{HOME}/runs/{run_id}/steps/train.json")
            return SimpleNamespace(**json.loads(record), uri=trained.uri)

        return run

    return prepare


@pytest.fixture
def ending(google, made):
    """Has the next jobs end as listed: with (code, message, seconds, what the hosts said)."""

    def succeed(job):
        order = json.loads(
            google.bucket.read(job.job_spec.worker_pool_specs[0].container_spec.args[0])
        )
        folder = f"{HOME}/models/{Path(order['job']['folder']).name}"
        manifest = made.model.manifest.model_dump_json().encode()
        for name in ("model.keras", *made.model.manifest.extra_files):
            google.bucket.put(f"{folder}/{name}", b"weights")
        google.bucket.put(f"{folder}/manifest.json", manifest)
        move(job, "SUCCEEDED")

    def script(*ends):
        remaining = list(ends)

        def on_job(job):
            move(job, "RUNNING")
            if not remaining:
                succeed(job)
                return
            code, message, seconds, said = (*remaining.pop(0), 0, None)[:4]
            order, number = job.job_spec.worker_pool_specs[0].container_spec.args
            folder = order.removeprefix("gs://data/").rpartition("/")[0]
            for host, one in enumerate(said if isinstance(said, list) else [said] * bool(said)):
                report = WorkerStatus(ending=one).model_dump_json().encode()
                google.bucket.put(f"{folder}/{number}-host-{host}.json", report)
            age(job, seconds)
            move(job, "CANCELLED" if code == 1 else "FAILED", code, message)

        google.machines.on_job = on_job

    script.succeed = succeed
    return script


def test_every_accelerator_gives_a_job_within_the_limits(google, tmp_path):
    offered = [name for name, tpu in SLICES.items() if tpu.family not in ("v4", "v5p")]
    spec = cloud_spec(tmp_path)
    for name in (*offered, *MACHINES):
        vertex_context = adapting.resolve_context(load_spec(spec, [f"cloud.accelerator={name}"]))
        custom_jobs.start(
            vertex_context,
            custom_jobs.CustomJobRequest("run", name, 1, "gs://data/order", 600, 100),
        )
    asked = [
        request.custom_job.job_spec.worker_pool_specs[0].machine_spec
        for request in google.asked("CreateCustomJob")
    ]
    machines = dict(zip((*offered, *MACHINES), asked, strict=True))
    for name in offered:
        tpu = SLICES[name]
        assert (cloud_limits.chips(machines[name]), cloud_limits.hosts(machines[name])) == (
            tpu.chips,
            tpu.hosts,
        )
    shapes = {
        name: (m.machine_type, m.tpu_topology or cloud_limits.accelerator(m), m.accelerator_count)
        for name, m in machines.items()
    }
    assert shapes["v2-8"] == ("cloud-tpu", "TPU_V2", 8)
    assert shapes["v3-32"] == ("cloud-tpu", "TPU_V3", 32)
    assert shapes["v5e-1"] == ("ct5lp-hightpu-1t", "1x1", 0)
    assert shapes["v5e-8"] == ("ct5lp-hightpu-8t", "2x4", 0)
    assert shapes["v6e-64"] == ("ct6e-standard-4t", "8x8", 0)
    assert shapes["7x-8"] == ("tpu7x-standard-4t", "2x2x1", 0)
    assert shapes["l4-2"] == ("g2-standard-24", "NVIDIA_L4", 2)


@pytest.mark.parametrize("faults", [[], [429, 429], [503], ["lost"], [503, 504, "lost"]])
def test_a_fault_starts_one_job(google, step, ending, faults):
    ending()
    google.faults = {"CreateCustomJob": faults, "ListCustomJobs": [503, 429]}
    assert (step()().status, states(google.vertex.jobs), faults) == ("done", ["SUCCEEDED"], [])


def test_a_job_that_is_listed_late_is_waited_for(google, step, ending, monkeypatch):
    ending()
    google.faults["CreateCustomJob"] = ["lost"]
    listing, hidden = google.vertex.ListCustomJobs, [True] * 4

    def lagging(request):
        return None if google.vertex.jobs and hidden and hidden.pop() else listing(request)

    monkeypatch.setattr(google.vertex, "ListCustomJobs", lagging)
    assert (step()().status, len(google.vertex.jobs), hidden) == ("done", 1, [])


def test_a_finished_model_rents_nothing(google, step, ending):
    ending()
    run = step()
    assert (run().status, run("run-2").status, len(google.vertex.jobs)) == ("done", "reused", 1)


def test_two_runs_of_one_model_share_one_job(google, step, ending):
    run, results = step(), []
    threads = [threading.Thread(target=lambda n=n: results.append(run(f"run-{n}"))) for n in (1, 2)]
    for thread in threads:
        thread.start()
    until(
        lambda: any(
            b"waits for it" in content for content, _ in list(google.bucket.objects.values())
        ),
        30,
    )
    ending.succeed(*google.vertex.jobs.values())
    for thread in threads:
        thread.join()
    assert sorted(result.status for result in results) == ["done", "reused"]


@pytest.mark.parametrize(
    ("ends", "said", "jobs"),
    [
        ([(8, QUOTA)], "No quota: my-project may not use v5e-8", 1),
        ([(14, STOCKOUT)] * 3, "No capacity: .* not at fault. Try later, or in us-east1", 3),
        (
            [(3, "Exited with 1.", 5, JobOutcome(kind="failed", cause="It diverged."))],
            "code failed: It diverged",
            1,
        ),
        (
            [(3, "Replica workerpool0-0 ran out of memory")],
            "job failed.*Lower train.batch_size",
            1,
        ),
        ([(3, "Exited with 143.", 5, JobOutcome(kind="interrupted"))] * 3, "taken away", 3),
        ([(1, "CANCELED")], "was cancelled", 1),
        ([(7, "The agent may not pull the image.")], "could not start", 1),
        ([(8, "Replicas low on disk: workerpool0")], "data.max_side", 1),
        ([(8, "RESOURCE_EXHAUSTED")] * 3, "No capacity", 3),
        ([(3, "The replica exited with a non-zero status of 1.")], "code failed", 1),
        ([(1, "CANCELED", 3920)], r"Out of budget.*\$12", 1),
        ([(10, "Preempted.", 3880)], "Out of budget", 1),
    ],
)
def test_failures_are_told_apart_and_a_retry_rents_nothing(google, step, ending, ends, said, jobs):
    ending(*ends)
    run = step(cloud={"max_cost_usd": 12})
    for _ in range(2):
        with pytest.raises(TpulineError, match=said):
            run()
        assert len(google.vertex.jobs) == jobs
    assert run("run-2").status == "done"


@pytest.mark.parametrize(("cause", "said"), [(QUOTA, "No quota"), (STOCKOUT, "No capacity")])
def test_a_job_that_is_refused_outright_is_not_asked_for_again(google, step, cause, said):
    google.faults["CreateCustomJob"] = [(429, cause)]
    with pytest.raises(TpulineError, match=said) as caught:
        step()()
    assert not isinstance(caught.value, InvalidInputError)
    assert len(google.asked("CreateCustomJob")) == 1


def test_the_budget_is_shared_across_jobs(google, step, ending):
    ending((10, "The VM was preempted.", 1000), (14, STOCKOUT, 600))
    assert step(cloud={"max_cost_usd": 8, "prices": {"v5e": 1}})().status == "done"
    timeouts = [job.job_spec.scheduling.timeout.seconds for job in google.vertex.jobs.values()]
    assert timeouts == pytest.approx([3600, 2600, 2000], abs=2)


def test_a_job_that_outlives_its_timeout_is_cancelled(google, step):
    def overrun(job):
        move(job, "RUNNING")
        age(job, 4000)

    google.machines.on_job = overrun
    with pytest.raises(TpulineError, match="Out of budget"):
        step(cloud={"max_cost_usd": 12})()
    assert states(google.vertex.jobs) == ["CANCELLED"]


@pytest.mark.parametrize("during", ["CreateCustomJob", "GetCustomJob"])
def test_sigterm_cancels_the_job_and_a_restart_follows_it_up(google, step, ending, during):
    run = step()
    google.faults[during] = [lambda: os.kill(os.getpid(), signal.SIGTERM)]
    with pytest.raises(TpulineError, match="Cancelled"):
        run()
    assert states(google.vertex.jobs) == ["CANCELLED"]
    ending()
    assert (run().status, states(google.vertex.jobs)) == ("done", ["CANCELLED", "SUCCEEDED"])


@pytest.mark.parametrize("state", ["QUEUED", "PENDING"])
def test_a_job_that_never_gets_machines_is_given_up(google, step, state):
    def stuck(job):
        move(job, state)
        age(job, 4 * 3600)

    google.machines.on_job = stuck
    with pytest.raises(TpulineError, match="got no v5e-8 in 3 hours"):
        step(cloud={"max_cost_usd": 10})()
    assert states(google.vertex.jobs) == ["CANCELLED"]


def after_polls(google, *acts):
    """Each act is given the newest job, before one of the launcher's next looks at it."""
    google.faults["GetCustomJob"] = [
        act and (lambda act=act: act(list(google.vertex.jobs.values())[-1])) for act in acts
    ]


def test_waiting_for_machines_is_not_spending(google, step, ending):
    google.machines.on_job = lambda job: age(job, 2 * 3600)
    after_polls(google, None, lambda job: move(job, "RUNNING"), None, ending.succeed)
    assert step(cloud={"max_cost_usd": 10})().status == "done"
    assert google.asked("CancelCustomJob") == []
    [job] = custom_jobs.of_run(vertex_context := step.vertex_context, "run-1")
    spent = job_clock.time_of(Workspace(SCRATCH, vertex_context).run("run-1"), job)
    assert spent == pytest.approx((0, 7200), abs=30)


def test_a_timeout_that_went_on_waiting_is_given_again(google, step, ending):
    google.machines.on_job = lambda job: age(job, 3300)
    after_polls(google, lambda job: (google.machines.time_out(job), ending()))
    assert step(cloud={"max_cost_usd": 10})().status == "done"
    timeouts = [job.job_spec.scheduling.timeout.seconds for job in google.vertex.jobs.values()]
    assert timeouts == pytest.approx([3260, 3260], abs=30)


@pytest.mark.parametrize(("waited", "jobs"), [(300, 1), (1500, 2)])
def test_a_job_that_waited_and_then_ran_to_its_timeout_is_out_of_budget(google, step, waited, jobs):
    def pending(job):
        first = len(google.vertex.jobs) == 1
        age(job, wait := waited if first else 200)
        rest = job.job_spec.scheduling.timeout.seconds - wait
        after_polls(
            google,
            lambda job: move(job, "RUNNING"),
            lambda job: (age(job, rest), google.machines.time_out(job)),
        )

    google.machines.on_job = pending
    with pytest.raises(TpulineError, match=r"Out of budget.*resumes"):
        step(cloud={"max_cost_usd": 10})()
    assert len(google.vertex.jobs) == jobs


def test_waits_add_up_over_a_runs_jobs(google, step):
    google.machines.on_job = lambda job: age(job, 2 * 3600)
    after_polls(google, google.machines.time_out)
    with pytest.raises(TpulineError, match="got no v5e-8 in 3 hours"):
        step(cloud={"max_cost_usd": 10})()
    assert states(google.vertex.jobs) == ["CANCELLED"] * 2


ABORTED = JobOutcome(kind="crashed", cause="It died of SIGABRT.", signal=signal.SIGABRT)
FAULTED = JobOutcome(kind="crashed", cause="It died of SIGSEGV.", signal=signal.SIGSEGV)
MUTE = JobOutcome(kind="failed", cause="The trainer ended with status 1 and gave no cause.")
DESERTED = JobOutcome.of(PeerLostError("Another host stopped answering."))


@pytest.mark.parametrize(
    ("hosts", "said", "jobs"),
    [
        ([DESERTED, ABORTED, None, DESERTED], "The pod lost host 2", 3),
        ([DESERTED, ABORTED, FAULTED, DESERTED], "crashed on host 2.*SIGSEGV", 1),
        ([DESERTED, None, JobOutcome(kind="failed", cause="It diverged."), None], "It diverged", 1),
        ([MUTE, MUTE, JobOutcome(kind="failed", cause="It diverged."), MUTE], "It diverged", 1),
        ([DESERTED, JobOutcome(kind="interrupted"), ABORTED, DESERTED], "taken away", 3),
    ],
)
def test_the_survivors_of_a_pod_do_not_hide_the_cause(google, step, ending, hosts, said, jobs):
    ending(*[(3, "Exited with 134.", 5, hosts)] * 3)
    with pytest.raises(TpulineError, match=said):
        step(train={"batch_size": 16}, cloud={"accelerator": "v5e-16"})()
    assert len(google.vertex.jobs) == jobs


def trainer_of(container):
    children = Path(f"/proc/{container.pid}/task").glob("*/children")
    [child] = " ".join(path.read_text() for path in children).split()
    return int(child)


def once_it_trains(google, *acts):
    """Each act happens once, at the first progress of one attempt at the job."""
    remaining, seen = list(acts), []

    def on_line(name, line):
        attempt = google.machines.running[name]
        if line.startswith("training ") and remaining and attempt not in seen:
            seen.append(attempt)
            remaining.pop(0)(attempt)

    google.machines.execute, google.machines.on_line = True, on_line


@pytest.mark.e2e
def test_a_trainer_that_crashes_exits_so_that_vertex_ai_retries_it(google, step):
    def crash(number):
        return lambda hosts: os.kill(trainer_of(hosts[0]), number)

    once_it_trains(google, crash(signal.SIGABRT), crash(signal.SIGSEGV))
    assert step(**small_net(steps=1500), cloud={"accelerator": "v5e-1"})().status == "done"
    assert (google.machines.statuses, states(google.vertex.jobs)) == ([134, 139, 0], ["SUCCEEDED"])


@pytest.mark.e2e
def test_a_job_that_reaches_its_timeout_has_its_checkpoint_and_says_how_to_go_on(google, step):
    def time_out(hosts):
        [job] = google.vertex.jobs.values()
        age(job, job.job_spec.scheduling.timeout.seconds)
        google.machines.time_out(job)

    once_it_trains(google, time_out)
    run = step(**small_net(steps=3000), cloud={"accelerator": "cpu-4", "hours": 1})
    with pytest.raises(TpulineError, match=r"timeout, 4 hours\. Run again.*cloud\.hours"):
        run()
    trained = json.loads(google.bucket.read(f"{run('run-2').uri}/manifest.json"))
    assert 0 < trained["resumed_from"] < 3000


@pytest.mark.e2e
def test_a_pod_finds_its_hosts_shares_its_shards_and_outlives_a_lost_host(google, step):
    google.machines.retries = 0
    once_it_trains(google, lambda hosts: google.machines.kill(hosts[1]))
    done = step(**small_net(steps=300, batch_size=16), cloud={"accelerator": "7x-16"})()
    assert any("lost host 1 of its pod" in notice for notice in done.notices)
    assert google.machines.statuses == [134, 0]
    trained = json.loads(google.bucket.read(f"{done.uri}/manifest.json"))
    assert (trained["hardware"]["hosts"], trained["hardware"]["devices"]) == (2, 8)
    shards = [name for name in google.bucket.downloads if "-of-" in name]
    # In each of the two jobs, a training shard goes to one host and a validation shard to both.
    assert [shards.count(name) for name in sorted(set(shards))] == [2, 2, 4, 4]


def test_the_jobs_own_error_reaches_the_step(google, step):
    google.machines.execute = True
    run = step(cloud={"accelerator": "cpu-4"})
    [shard] = (name for name in google.bucket.objects if "/train-0" in name)
    google.bucket.put(shard, google.bucket.read(shard)[::-1])
    with pytest.raises(
        TpulineError, match=f"code failed: gs://data/{shard} is missing or has changed"
    ):
        run()
    assert states(google.vertex.jobs) == ["FAILED"]
