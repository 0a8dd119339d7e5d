"""Specs for the loopback cloud, and commands run in the test's own process."""

import json
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import requests
from cloud_basics import PROJECT, REGION
from cloud_vertex import state
from pictures import write_colours
from projects import own, write_spec
from typer.testing import CliRunner

from tpuline.cli.app import app
from tpuline.specs.presets import merge

HOME = "tpuline/colours"
CLOUD = {"project": PROJECT, "region": REGION, "bucket": "gs://data"}
GUARDS = {
    "service_account": f"trainer@{PROJECT}.iam.gserviceaccount.com",
    "network": "projects/123456789/global/networks/private",
    "encryption_key": f"projects/{PROJECT}/locations/{REGION}/keyRings/ring/cryptoKeys/key",
    "labels": {"team": "vision"},
}


def cloud_spec(folder, source=None, **changes):
    """With no `source`, the photos lie beside it."""
    source = source or write_colours(folder / "photos").name
    path = write_spec(folder / "spec.yaml", source, "output", cloud=CLOUD)
    values = json.loads(path.read_text())
    if "function" in changes.get("model", {}):
        values["model"] = {}
    path.write_text(json.dumps(merge(values, changes)))
    return path


def small_net(**train):
    return {"model": own("steady"), "train": {"learning_rate": 0.05, **train}}


def command(*arguments, answer=None):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], answer, catch_exceptions=False)
    return SimpleNamespace(**json.loads(done.stdout), status=done.exit_code, shown=done.stderr)


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def states(store):
    return [state(job) for job in list(store.values())]


@contextmanager
def steady_load(ask, pause=0.05):
    """Calls `ask` over and over on two threads. Yields the list of what it returned or raised."""
    answers, stop = [], threading.Event()

    def work():
        while not stop.wait(pause):
            try:
                answers.append(ask())
            except Exception as error:
                answers.append(error)

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def ask_endpoint(google, instance):
    """The version that answered and its prediction, or the status of the error and None."""
    url = f"{google.address}/v1/{google.prediction.endpoint.name}:predict"
    reply = requests.post(url, json={"instances": [instance]}, timeout=60)
    if not reply.ok:
        return reply.status_code, None
    return int(reply.json()["modelVersionId"]), reply.json()["predictions"][0]
