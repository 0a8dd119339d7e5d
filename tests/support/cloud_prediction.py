"""Vertex AI's endpoints and batch prediction jobs. Both run a version's own server."""

import contextlib
import copy
import fnmatch
import itertools
import json
import random
import re
import time
from collections import Counter

import cloud_limits
import requests
from cloud_basics import NUMBER, REGION, ApiError, canonical, lookup, matches, paged, require
from cloud_vertex import move, state, types
from google.longrunning import operations_pb2
from google.protobuf import empty_pb2, json_format

_SHARED_BYTES, _DEDICATED_BYTES = 1_500_000, 10_000_000


class Prediction:
    def __init__(self, server):
        self.server = server
        self.endpoints, self.batch_jobs = {}, {}
        self.running = {}
        """By a deployment's id: its server's address, and what stops it."""
        self.splits = []
        """Each traffic split that there has been, by version."""
        self.start_server = lambda version: server.machines.deployed(version)
        self.on_answer = lambda version, reply: reply
        """It may change a server's reply, or raise an `ApiError`."""
        self._used_ids, self._requests = set(), Counter()
        self._numbers, self._random = itertools.count(1), random.Random(0)

    @property
    def endpoint(self):
        [endpoint] = self.endpoints.values()
        return endpoint

    def traffic(self):
        deployed, split = self.endpoint.deployed_models, self.endpoint.traffic_split
        return {int(one.model_version_id): split.get(one.id, 0) for one in deployed}

    def stop_all(self):
        while self.running:
            self.running.popitem()[1][1]()

    def _operation(self, name, work):
        """`work` runs in the background, and returns the function that makes it take effect."""
        operations = self.server.vertex.operations
        operation = operations_pb2.Operation(name=f"{name}/operations/{next(self._numbers)}")
        operations[operation.name] = [operation, None, None, -1]

        def run():
            time.sleep(0.05)
            try:
                finish = work()
                with self.server.lock:
                    operation.response.Pack(finish())
                    operation.done = True
            except ApiError as error:
                operation.error.code, operation.error.message, operation.done = 9, str(error), True

        self.server.machines.in_background(run)
        return operation

    def _operations_of(self, name):
        found = self.server.vertex.operations.items()
        return [entry[0] for key, entry in found if key.startswith(f"{name}/operations/")]

    def _idle(self, name):
        endpoint = lookup(self.endpoints, name)
        busy = any(not operation.done for operation in self._operations_of(endpoint.name))
        require(not busy, "There are other operations running on the Endpoint.")
        return endpoint

    def _set_split(self, endpoint, split):
        endpoint.traffic_split.clear()
        endpoint.traffic_split.update(split)
        self.splits.append(self.traffic())

    def CreateEndpoint(self, request):
        endpoint = copy.deepcopy(request.endpoint)
        cloud_limits.check_common(endpoint)
        require(re.fullmatch(r"([a-z]([a-z0-9-]{0,61}[a-z0-9])?)?", request.endpoint_id), "Bad id")
        name = request.endpoint_id or str(next(self._numbers))
        endpoint.name = f"{canonical(request.parent)}/endpoints/{name}"
        if endpoint.name in self.endpoints or self._operations_of(endpoint.name):
            raise ApiError(409, f"{endpoint.name} already exists.")
        if endpoint.dedicated_endpoint_enabled:
            endpoint.dedicated_endpoint_dns = f"{name}.{REGION}-{NUMBER}.prediction.vertexai.goog"
        return self._operation(
            endpoint.name, lambda: lambda: self.endpoints.setdefault(endpoint.name, endpoint)
        )

    def GetEndpoint(self, request):
        return lookup(self.endpoints, request.name)

    def ListOperations(self, request):
        found = self._operations_of(lookup(self.endpoints, request.name).name)
        start = int(request.page_token or 0)
        token = str(start + 3) if found[start + 3 :] else ""
        return operations_pb2.ListOperationsResponse(
            operations=found[start : start + 3], next_page_token=token
        )

    def DeployModel(self, request):
        endpoint, new = self._idle(request.endpoint), copy.deepcopy(request.deployed_model)
        version = self.server.vertex.GetModel(types().GetModelRequest(name=new.model))
        resources, split = new.dedicated_resources, dict(request.traffic_split)
        require(re.fullmatch(r"\d{0,10}", new.id), "Invalid id")
        require(resources.machine_spec.machine_type, "machine_spec is required")
        require(1 <= resources.min_replica_count <= resources.max_replica_count, "Invalid replicas")
        known = {"0", *(one.id for one in endpoint.deployed_models)}
        require(not split or (sum(split.values()) == 100 and split.keys() <= known), "Bad split")
        new.id = new.id or str(next(self._numbers))
        if new.id in self._used_ids:
            raise ApiError(409, f"The DeployedModel {new.id} already exists.")
        new.model, new.model_version_id = version.name, version.version_id

        def work():
            stack = contextlib.ExitStack()
            url = stack.enter_context(self.start_server(version))

            def finish():
                self._used_ids.add(new.id)
                self.running[new.id] = url, stack.close
                endpoint.deployed_models.append(new)
                version.deployed_models.add(endpoint=endpoint.name, deployed_model_id=new.id)
                named = {new.id if key == "0" else key: share for key, share in split.items()}
                self._set_split(endpoint, named or dict(endpoint.traffic_split))
                return types().DeployModelResponse.pb()(deployed_model=new)

            return finish

        return self._operation(endpoint.name, work)

    def UndeployModel(self, request):
        endpoint, old = self._idle(request.endpoint), request.deployed_model_id
        others = {one.id for one in endpoint.deployed_models} - {old}
        if len(others) == len(endpoint.deployed_models):
            raise ApiError(404, f"The DeployedModel {old} is not found.")
        split = dict(request.traffic_split or endpoint.traffic_split) if others else {}
        require(not split.pop(old, 0), "The DeployedModel still has traffic.")
        require(not split or (sum(split.values()) == 100 and split.keys() <= others), "Bad split")

        def work():
            with self.server.lock:
                [gone] = (one for one in endpoint.deployed_models if one.id == old)
                endpoint.deployed_models.remove(gone)
                name = f"{gone.model}@{gone.model_version_id}"
                version = self.server.vertex.GetModel(types().GetModelRequest(name=name))
                [link] = (one for one in version.deployed_models if one.deployed_model_id == old)
                version.deployed_models.remove(link)
                self._set_split(endpoint, split)
            while self._requests[old]:
                time.sleep(0.01)
            self.running.pop(old)[1]()
            return types().UndeployModelResponse.pb()

        return self._operation(endpoint.name, work)

    def Predict(self, request):
        """The server calls it without its lock."""
        body = json_format.MessageToDict(request)
        with self.server.lock:
            endpoint = lookup(self.endpoints, body.pop("endpoint"))
            limit = _DEDICATED_BYTES if endpoint.dedicated_endpoint_enabled else _SHARED_BYTES
            require(len(json.dumps(body)) <= limit, "The request is too large.")
            require(split := dict(endpoint.traffic_split), "No model is deployed.")
            [chosen] = self._random.choices(list(split), split.values())
            [version] = (m.model_version_id for m in endpoint.deployed_models if m.id == chosen)
            self._requests[chosen] += 1
        try:
            reply = requests.post(self.running[chosen][0], json=body, timeout=60)
        finally:
            with self.server.lock:
                self._requests[chosen] -= 1
        if not reply.ok:
            raise ApiError(reply.status_code, reply.text)
        answer = types().PredictResponse.pb()(deployed_model_id=chosen, model_version_id=version)
        return json_format.ParseDict(self.on_answer(int(version), reply.json()), answer)

    def CreateBatchPredictionJob(self, request):
        job = copy.deepcopy(request.batch_prediction_job)
        cloud_limits.check_common(job)
        version = self.server.vertex.GetModel(types().GetModelRequest(name=job.model))
        require(job.dedicated_resources.machine_spec.machine_type, "machine_spec is required")
        require(
            job.input_config.instances_format == job.output_config.predictions_format == "jsonl",
            "Format",
        )
        job.name = f"{canonical(request.parent)}/batchPredictionJobs/{next(self._numbers)}"
        self.batch_jobs[job.name] = job
        move(job, "PENDING")
        self.server.machines.in_background(lambda: self._run_batch_job(job, version))
        return job

    def GetBatchPredictionJob(self, request):
        return lookup(self.batch_jobs, request.name)

    def ListBatchPredictionJobs(self, request):
        jobs = self.batch_jobs.values()
        found = [j for j in jobs if matches(request.filter, {"display_name": j.display_name})]
        kind = types().ListBatchPredictionJobsResponse
        return paged(request, found, kind, "batch_prediction_jobs")

    def CancelBatchPredictionJob(self, request):
        move(lookup(self.batch_jobs, request.name), "CANCELLED", 1, "CANCELED")
        return empty_pb2.Empty()

    def _run_batch_job(self, job, version):
        """The results come in no order, and a request that fails takes all its instances along."""
        bucket, key = self.server.bucket, job.instance_config.key_field
        patterns = [uri.removeprefix("gs://data/") for uri in job.input_config.gcs_source.uris]
        names = [name for pattern in patterns for name in fnmatch.filter(bucket.below(""), pattern)]
        rows = [json.loads(line) for name in names for line in bucket.read(name).splitlines()]
        self._random.shuffle(rows)
        size, files = job.manual_batch_tuning_parameters.batch_size or 64, {}
        try:
            with self.start_server(version) as url:
                for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                    keys = [row.pop(key) for row in batch]
                    reply = requests.post(url, json={"instances": batch}, timeout=60)
                    if reply.ok:
                        kind, values = "prediction", reply.json()["predictions"]
                    else:
                        kind, values = "error", [{"code": 3, "message": reply.text}] * len(batch)
                    lines = (
                        json.dumps({"key": k, kind: v}) for k, v in zip(keys, values, strict=True)
                    )
                    files.setdefault(f"{kind}s_0001.jsonl", []).extend(lines)
        except ApiError as error:
            return move(job, "FAILED", 9, str(error))
        folder = (
            f"{job.output_config.gcs_destination.output_uri_prefix}/prediction-{job.display_name}"
        )
        with self.server.lock:
            if state(job) == "CANCELLED":
                return None
            for name, lines in files.items():
                bucket.put(f"{folder.removeprefix('gs://data/')}/{name}", "\n".join(lines).encode())
            job.output_info.gcs_output_directory = folder
            return move(job, "SUCCEEDED")
