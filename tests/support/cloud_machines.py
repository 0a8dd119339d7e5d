"""Executes pipelines and custom jobs as Vertex AI does: each container in an empty folder."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloud_limits
import requests
from cloud_basics import require
from cloud_vertex import move, pipeline_spec, state
from mailbox_server import free_port

import tpuline

_MOST_OUTPUT_BYTES = 131_072
_SPOT_RESTARTS = 6
# "Understand the custom training service" lists the exits that are retried.
_RETRIED, _RETRIES = (6, 11, 134, 139), 3


class Machines:
    def __init__(self, server, folder):
        self.server, self._folder = server, folder
        self.execute = False
        """Otherwise a pipeline or a job stays pending, for the test to move."""
        self.on_job = None
        """Called with each new custom job, in place of executing it."""
        self.on_line = None
        """Called with the name of a step or "job", and each line that it prints."""
        self.running = {}
        """By the name of a step, or "job": its processes."""
        self.started = []
        self.images = {}
        """By kind: an interpreter and a folder that stand for the image. Unset: the tests' own."""
        self.retries = _RETRIES
        self.statuses = []
        """The exit status of each attempt at a job."""
        self._of = {}
        self._numbers = itertools.count(1)

    def start_pipeline(self, job):
        if self.execute:
            self.in_background(_Pipeline(self, job).run)

    def start_job(self, job):
        if self.on_job:
            self.on_job(job)
        elif self.execute:
            self.in_background(lambda: self._run_job(job))

    def cancel(self, job):
        """Only a container's first process is told, and a pipeline's child jobs are not."""
        for process in self._of.get(job.name, ()):
            process.terminate()
        if job.name not in self._of:
            move(job, "CANCELLED", 1, "CANCELED")

    def end_all(self):
        self.execute = False
        for processes in self._of.values():
            for process in processes:
                self.kill(process)

    def kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

    def empty_folder(self):
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def containers(self, owner, name, log_id, image, command, folder, variables=({},)):
        """One for each set of `variables`. Returns the first status that is not 0."""
        if not self.server.project.has_image(image):
            return f"The image {image} cannot be pulled."
        processes = []
        with self.server.lock:
            if state(owner) == "CANCELLING" or not self.execute:
                return 128 + signal.SIGTERM
            for host, own in enumerate(variables):
                (home := folder / f"host-{host}").mkdir()
                processes.append(
                    subprocess.Popen(
                        command,
                        cwd=home,
                        env={**self._environment(home, image), **own},
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT,
                        text=True,
                        start_new_session=True,
                    )
                )
            self.running[name] = processes
            self._of.setdefault(owner.name, []).extend(processes)
            self.started.append(name)
        for process in processes:
            self.in_background(lambda process=process: self._listen(process, name, log_id))
        statuses = [process.wait() for process in processes]
        return next((128 - status if status < 0 else status for status in statuses if status), 0)

    @contextlib.contextmanager
    def deployed(self, version):
        """Starts a model version's container as an endpoint would. Yields its predict address."""
        container, port, home = version.container_spec, free_port(), self.empty_folder()
        assert self.server.project.has_image(container.image_uri)
        assert container.ports[0].container_port == 8080
        # The container can read only a copy of the version's own folder.
        bucket, prefix = self.server.bucket, version.artifact_uri.removeprefix("gs://data/")
        for name in bucket.below(f"{prefix}/"):
            bucket.put(f"googles-copy/{home.name}/{name}", bucket.read(f"{prefix}/{name}"))
        variables = {
            "AIP_HTTP_PORT": str(port),
            "AIP_HEALTH_ROUTE": container.health_route,
            "AIP_PREDICT_ROUTE": container.predict_route,
            "AIP_STORAGE_URI": f"gs://data/googles-copy/{home.name}",
        }
        environment = {**self._environment(home, container.image_uri), **variables}
        # Not 127.0.0.1: a server that listens only there is of no use in a container.
        address = f"http://127.0.0.2:{port}"
        with subprocess.Popen(
            [*container.command, *container.args], cwd=home, env=environment
        ) as server:
            try:
                _await_health(server, f"{address}{container.health_route}")
                yield f"{address}{container.predict_route}"
            finally:
                server.terminate()
        assert server.returncode == 0

    def _listen(self, process, name, log_id):
        with process.stdout:
            for line in process.stdout:
                self.server.project.note(log_id, line)
                if self.on_line:
                    self.on_line(name, line)

    def _environment(self, home, image):
        kind = image.partition("@")[0].rpartition("/")[2]
        # By default the tpuline under test, even if the interpreter has another installed.
        under_test = [Path(sys.executable), Path(tpuline.__file__).parents[1]]
        python, *code = self.images.get(kind, under_test)
        passed = ("NO_GCE_CHECK", "JAX_PLATFORMS", "TPU_SKIP_MDS_QUERY")
        return {
            **{name: os.environ[name] for name in passed},
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{self.server.bucket.server_port}",
            "GCE_METADATA_IP": self.server.address.removeprefix("http://"),
            "TPULINE_EMULATOR_HOST": self.server.address,
            "PATH": f"{python.parent}:{os.defpath}",
            "PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).with_name("machine"), *code])),
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            "HOME": str(home),
            "TMPDIR": str(home),
        }

    def _run_job(self, job):
        [pool] = job.job_spec.worker_pool_specs
        container, scheduling = pool.container_spec, job.job_spec.scheduling
        hosts, variables = cloud_limits.hosts(pool.machine_spec), [{}]
        if chips := cloud_limits.chips(pool.machine_spec):
            shared = {
                "STAND_IN_CHIPS": str(chips // hosts),
                "TPU_PROCESS_ADDRESSES": ",".join(["127.0.0.1:8471"] * hosts),
                "JAX_COORDINATOR_PORT": str(free_port()),
            }
            variables = [{**shared, "TPU_WORKER_ID": str(host)} for host in range(hosts)]
        self.set(job, "RUNNING")
        timer = threading.Timer(scheduling.timeout.seconds, self.time_out, [job])
        timer.daemon = True
        timer.start()
        restarts = {
            "preempted": _SPOT_RESTARTS * (scheduling.strategy == scheduling.SPOT),
            "crashed": self.retries,
        }
        while True:
            folder, command = self.empty_folder(), [*container.command, *container.args]
            log_id = job.name.rpartition("/")[2]
            status = self.containers(
                job, "job", log_id, container.image_uri, command, folder, variables
            )
            shutil.rmtree(folder, ignore_errors=True)
            self.statuses.append(status)
            why = (
                "preempted" if status == 128 + signal.SIGTERM else status in _RETRIED and "crashed"
            )
            if not restarts.get(why) or state(job) == "CANCELLING":
                break
            restarts[why] -= 1
        timer.cancel()
        failure = f"The replica workerpool0-0 exited with a non-zero status of {status}."
        self.finish(job, status and failure)

    def time_out(self, job):
        """What Vertex AI does when a job's timeout has passed since its start time."""
        with self.server.lock:
            move(job, "CANCELLING")
            self.cancel(job)

    def set(self, job, to):
        with self.server.lock:
            if state(job) == "PENDING":
                move(job, to)

    def finish(self, job, failure):
        with self.server.lock:
            if state(job) in ("CANCELLING", "CANCELLED"):
                move(job, "CANCELLED", 1, "CANCELED")
            else:
                move(job, *(("FAILED", 3, failure) if failure else ("SUCCEEDED",)))

    def in_background(self, work):
        def guarded():
            try:
                work()
            except Exception:
                self.server.errors.append(traceback.format_exc())
                for job in self.server.vertex.pipelines.values():  # Or the test would wait on.
                    job.state = 5
                self.end_all()

        threading.Thread(target=guarded, daemon=True).start()


def _await_health(server, address):
    for _ in range(1200):
        require(server.poll() is None, "Model server exited unexpectedly.")
        with contextlib.suppress(requests.ConnectionError):
            if requests.get(address, timeout=10).ok:
                return
        time.sleep(0.1)
    raise TimeoutError(address)


class _TaskError(Exception):
    pass


class _Pipeline:
    """Interprets KFP's intermediate representation. It shares no code with kfp.local."""

    def __init__(self, machines, job):
        self._machines, self._job, self._spec = machines, job, pipeline_spec(job)

    def run(self):
        self._machines.set(self._job, "RUNNING")
        failure = "The server failed."
        try:
            self._component("root", self._spec["root"], {}, {})
            failure = ""
        except _TaskError as error:
            failure = str(error)
        finally:
            self._machines.finish(self._job, failure)

    def _component(self, name, component, parameters, artifacts):
        for key, definition in component.get("inputDefinitions", {}).get("parameters", {}).items():
            if "defaultValue" in definition:
                parameters.setdefault(key, definition["defaultValue"])
        if "dag" not in component:
            return self._container(name, component, parameters, artifacts)
        tasks, done, failure = dict(component["dag"]["tasks"]), {}, None
        while tasks:
            key = next(
                k for k, t in tasks.items() if not set(t.get("dependentTasks", ())) & set(tasks)
            )
            task = tasks.pop(key)
            always = task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"
            if (failure and not always) or state(self._job).startswith("CANCEL"):
                continue
            try:
                done[key] = self._task(key, task, parameters, artifacts, done, failure)
            except _TaskError as error:
                failure = failure or error
        if failure:
            raise failure
        return {}

    def _task(self, name, task, parameters, artifacts, done, failure):
        assert not task.get("cachingOptions", {}).get("enableCache")
        values, files = {}, {}
        for key, source in task.get("inputs", {}).get("parameters", {}).items():
            match source:
                case {"runtimeValue": {"constant": "{{$.pipeline_job_resource_name}}"}}:
                    values[key] = self._job.name
                case {"runtimeValue": {"constant": constant}}:
                    values[key] = constant
                case {"componentInputParameter": outer}:
                    values[key] = parameters[outer]
                case {"taskOutputParameter": {"producerTask": producer, "outputParameterKey": out}}:
                    values[key] = done[producer]["parameterValues"][out]
                case {"taskFinalStatus": _}:
                    values[key] = {"state": "FAILED" if failure else "SUCCEEDED"}
                    values[key] |= {
                        "error": {"code": 9, "message": str(failure)} if failure else {}
                    }
        for key, source in task.get("inputs", {}).get("artifacts", {}).items():
            if made := source.get("taskOutputArtifact"):
                files[key] = done[made["producerTask"]]["artifacts"][made["outputArtifactKey"]]
            else:
                files[key] = artifacts[source["componentInputArtifact"]]
        if condition := task.get("triggerPolicy", {}).get("condition"):
            asked = re.fullmatch(r"inputs\.parameter_values\['(.*)'\] == (true|false)", condition)
            if values[asked[1]] is not json.loads(asked[2]):
                return {}
        component = self._spec["components"][task["componentRef"]["name"]]
        if loop := task.get("parameterIterator"):
            limit = int(task.get("iteratorPolicy", {}).get("parallelismLimit", 0)) or None
            turns = [{**values, loop["itemInput"]: n} for n in json.loads(loop["items"]["raw"])]
            with ThreadPoolExecutor(limit) as pool:  # A failure cancels the turns that are left.
                list(pool.map(lambda turn: self._component(name, component, turn, files), turns))
            return {}
        for _ in range(int(task.get("retryPolicy", {}).get("maxRetryCount", 0))):
            with contextlib.suppress(_TaskError):
                return self._component(name, component, values, files)
        return self._component(name, component, values, files)

    def _container(self, name, component, parameters, artifacts):
        container = self._spec["deploymentSpec"]["executors"][component["executorLabel"]][
            "container"
        ]
        folder, outputs = self._machines.empty_folder(), component.get("outputDefinitions", {})
        root = (
            f"{self._job.runtime_config.gcs_output_directory}/{self._job.name.rpartition('/')[2]}"
        )
        allotted = {
            key: {"type": definition["artifactType"], "uri": f"{root}/{name}/{key}", "name": key}
            for key, definition in outputs.get("artifacts", {}).items()
        }
        given = {
            "inputs": {"parameterValues": parameters, "artifacts": artifacts},
            "outputs": {
                "artifacts": {key: {"artifacts": [one]} for key, one in allotted.items()},
                "parameters": {
                    k: {"outputFile": str(folder / k)} for k in outputs.get("parameters", {})
                },
                "outputFile": str(folder / "output.json"),
            },
        }
        command = [
            *container["command"],
            *(json.dumps(given) if a == "{{$}}" else a for a in container["args"]),
        ]
        log_id = f"9{folder.name}"
        with self._machines.server.lock:
            detail = self._job.job_detail.task_details.add(task_name=name).executor_detail
            detail.container_detail.main_job = f"projects/1/locations/x/customJobs/{log_id}"
        status = self._machines.containers(
            self._job, name, log_id, container["image"], command, folder
        )
        try:
            if status:
                raise _TaskError(f"The task {name} failed: {status}")
            text = (folder / "output.json").read_bytes()
            assert len(text) <= _MOST_OUTPUT_BYTES
            made = json.loads(text)
            for key in outputs.get("parameters", {}):
                if key not in made.setdefault("parameterValues", {}):
                    made["parameterValues"][key] = (folder / key).read_text()
            for key, one in allotted.items():
                made["artifacts"][key]["artifacts"][0]["type"] = one["type"]
            self._machines.server.vertex.outputs[name] = made
            return made
        finally:
            shutil.rmtree(folder, ignore_errors=True)
