"""Vertex AI's pipelines, custom jobs, Model Registry and schedules."""

import copy
import itertools
import re

import cloud_limits
from cloud_basics import ApiError, canonical, lookup, matches, paged, require
from google.longrunning import operations_pb2
from google.protobuf import json_format

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")

SCHEMAS = {
    f"gs://google-cloud-aiplatform/schema/modelevaluation/{name}_metrics_1.0.0.yaml": keys
    for name, keys in {
        "classification": {"auPrc", "auRoc", "logLoss", "confidenceMetrics", "confusionMatrix"},
        "image_object_detection": {"evaluatedBoundingBoxCount", "boundingBoxMeanAveragePrecision"},
        "general_text_generation": {"bleu", "rougeLSum"},
    }.items()
}


def types():
    from google.cloud.aiplatform_v1 import types

    return types


def _states(job):
    return job.DESCRIPTOR.fields_by_name["state"].enum_type


def state(job):
    return _states(job).values_by_number[job.state].name.rpartition("STATE_")[2]


def move(job, to, code=0, message=""):
    [job.state] = (
        value.number for value in _states(job).values if value.name.endswith(f"STATE_{to}")
    )
    # Google's own sample reply shows a pending job with a start time.
    if to in ("PENDING", "RUNNING") and not job.HasField("start_time"):
        job.start_time.GetCurrentTime()
    if to in _ENDED:
        job.end_time.GetCurrentTime()
        job.error.code, job.error.message = code, message


def age(job, seconds):
    """As if it had been in its present state for that much longer."""
    job.create_time.seconds -= seconds
    job.start_time.seconds -= seconds


def pipeline_spec(job):
    from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec

    values = json_format.MessageToDict(job.pipeline_spec)
    json_format.ParseDict(values, PipelineSpec())
    return values


class Vertex:
    def __init__(self, server):
        self.server = server
        self.pipelines, self.jobs, self.schedules, self.operations = {}, {}, {}, {}
        self.models = {}
        """By name: the versions."""
        self.evaluations = {}
        self.outputs = {}
        """Of the latest run of each step."""
        self.upload_polls = 1
        """How often an upload answers that it is not done. Until then its version is not listed."""
        self._ids = itertools.count(1000)

    def _stored(self, store, parent, collection, resource, name=None):
        resource = copy.deepcopy(resource)
        resource.name = f"{canonical(parent)}/{collection}/{name or next(self._ids)}"
        if resource.name in store:
            raise ApiError(409, f"{resource.name} already exists.")
        resource.create_time.GetCurrentTime()
        store[resource.name] = resource
        return resource

    def _check_pipeline(self, request):
        job = request.pipeline_job
        cloud_limits.check_common(job, job)
        require(re.fullmatch(r"([a-z][a-z0-9-]{0,126})?", request.pipeline_job_id), "Invalid id")
        require(job.runtime_config.gcs_output_directory.startswith("gs://"), "No output directory")
        spec = pipeline_spec(job)
        require(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", spec["pipelineInfo"]["name"]), "Bad name")
        return spec

    def CreatePipelineJob(self, request):
        self._check_pipeline(request)
        job = self._stored(
            self.pipelines,
            request.parent,
            "pipelineJobs",
            request.pipeline_job,
            request.pipeline_job_id,
        )
        move(job, "PENDING")
        self.server.machines.start_pipeline(job)
        return job

    def GetPipelineJob(self, request):
        return lookup(self.pipelines, request.name)

    def ListPipelineJobs(self, request):
        found = [
            copy.deepcopy(job)
            for job in reversed(self.pipelines.values())
            if job.name.startswith(canonical(request.parent))
            and matches(
                request.filter, {"pipeline_name": job.pipeline_spec["pipelineInfo"]["name"]}
            )
        ]
        require(request.read_mask.IsValidForDescriptor(types().PipelineJob.pb().DESCRIPTOR), "Mask")
        for job in found:
            for field, _ in job.ListFields():
                if field.name == "job_detail" or field.name not in (
                    request.read_mask.paths or [field.name]
                ):
                    job.ClearField(field.name)
        canonical(request.parent)
        return paged(request, found, types().ListPipelineJobsResponse, "pipeline_jobs")

    def CancelPipelineJob(self, request):
        self._cancel(lookup(self.pipelines, request.name))

    def DeletePipelineJob(self, request):
        job = lookup(self.pipelines, request.name)
        require(state(job) in _ENDED, "It is still running.")
        del self.pipelines[job.name]
        return operations_pb2.Operation(name=f"{request.name}/operations/1", done=True)

    def _cancel(self, job):
        require(state(job) not in (*_ENDED, "CANCELLING"), f"It is {state(job)}.")
        move(job, "CANCELLING")
        self.server.machines.cancel(job)

    def CreateCustomJob(self, request):
        cloud_limits.check_custom_job(request.custom_job)
        job = self._stored(self.jobs, request.parent, "customJobs", request.custom_job)
        move(job, "PENDING")
        self.server.machines.start_job(job)
        return job

    def GetCustomJob(self, request):
        return lookup(self.jobs, request.name)

    def ListCustomJobs(self, request):
        jobs = reversed(self.jobs.values())
        found = [
            j for j in jobs if matches(request.filter, {"display_name": j.display_name}, j.labels)
        ]
        return paged(request, found, types().ListCustomJobsResponse, "custom_jobs")

    def CancelCustomJob(self, request):
        self._cancel(lookup(self.jobs, request.name))

    def UploadModel(self, request):
        model = copy.deepcopy(request.model)
        cloud_limits.check_common(model)
        self._check_container(model.container_spec, request.parent.rpartition("/")[2])
        saved = f"{model.artifact_uri.removeprefix('gs://data/')}/saved_model.pb"
        require(saved in self.server.bucket.objects, "Model directory has no saved_model.pb")
        if request.parent_model:
            require(not request.model_id, "model_id is for a first version")
            lookup(self.models, model_name := canonical(request.parent_model))
        else:
            require(re.fullmatch(r"[a-z_][a-z0-9_-]{0,62}", request.model_id), "Invalid model_id")
            model_name = f"{canonical(request.parent)}/models/{request.model_id}"
            if model_name in self.models:
                raise ApiError(409, f"{model_name} already exists.")
            self.models[model_name] = []
        operation = operations_pb2.Operation(name=f"{model_name}/operations/{next(self._ids)}")
        self.operations[operation.name] = [operation, model_name, model, self.upload_polls]
        return operation

    def _check_container(self, container, region):
        image = container.image_uri
        require(image, "container_spec is required")
        if "/vertex-ai/prediction/" not in image:
            require(image.startswith(f"{region}-docker.pkg.dev/"), "The image is in another region")
            known = image in self.server.project.images or self.server.project.has_image(image)
            require(known, f"The image {image} is not found")
        require(len(container.ports) <= 1, "Only one port is used")
        require(not any(one.name.startswith("AIP_") for one in container.env), "Reserved name")

    def _advance(self):
        for pending in self.operations.values():
            operation, name, model, polls = pending
            pending[3] -= 1
            if polls == 0:
                self.add_version(name, model)
                answer = types().UploadModelResponse(model=name, model_version_id=model.version_id)
                operation.done = True
                operation.response.Pack(types().UploadModelResponse.pb(answer))

    def add_version(self, name, model):
        versions = self.models.setdefault(name, [])
        model.version_id = str(max((int(v.version_id) for v in versions), default=0) + 1)
        model.name = name
        model.version_create_time.GetCurrentTime()
        aliases = [*model.version_aliases, *["default"] * (not versions)]
        versions.append(model)
        self.alias(model, aliases)

    def alias(self, model, aliases):
        for alias in aliases:
            require(re.fullmatch(r"[a-z][a-zA-Z0-9-]{0,126}[a-z0-9]", alias), "Invalid alias")
            for version in self.models[model.name]:
                if alias in version.version_aliases:
                    version.version_aliases.remove(alias)
            model.version_aliases.append(alias)

    def versions(self):
        [versions] = self.models.values()
        return versions

    def default(self):
        [version] = (v for v in self.versions() if "default" in v.version_aliases)
        return int(version.version_id)

    def GetOperation(self, request):
        self._advance()
        return lookup(self.operations, request.name)[0]

    def GetModel(self, request):
        name, _, wanted = request.name.partition("@")
        for version in lookup(self.models, name):
            if (wanted or "default") in (version.version_id, *version.version_aliases):
                return version
        raise ApiError(404, f"{request.name} is not found.")

    def ListModelVersions(self, request):
        self._advance()
        found = lookup(self.models, request.name)
        return paged(request, found, types().ListModelVersionsResponse, "models")

    def DeleteModelVersion(self, request):
        require(re.search(r"@\d+$", request.name), "The name needs a version id")
        version = self.GetModel(request)
        require("default" not in version.version_aliases, "The default version cannot be deleted")
        require(not version.deployed_models, "The version is deployed")
        self.models[version.name].remove(version)
        return operations_pb2.Operation(name=f"{version.name}/operations/1", done=True)

    def MergeVersionAliases(self, request):
        require(re.search(r"@\d+$", request.name), "The name needs a version id")
        self.alias(model := self.GetModel(request), request.version_aliases)
        return model

    def _evaluations_of(self, parent):
        model = self.GetModel(types().GetModelRequest(name=parent))
        return self.evaluations.setdefault(int(model.version_id), [])

    def ImportModelEvaluation(self, request):
        evaluation = request.model_evaluation
        require(known := SCHEMAS.get(evaluation.metrics_schema_uri), "Schema")
        require(set(evaluation.metrics.struct_value.keys()) <= known, "Metrics outside the schema")
        self._evaluations_of(request.parent).append(evaluation)
        return evaluation

    def ListModelEvaluations(self, request):
        found = self._evaluations_of(request.parent)
        return paged(request, found, types().ListModelEvaluationsResponse, "model_evaluations")

    def _check_schedule(self, schedule):
        require(0 < len(schedule.display_name) <= 128, "display_name is required")
        require(schedule.max_concurrent_run_count > 0, "max_concurrent_run_count is required")
        require(schedule.create_pipeline_job_request.parent, "The request needs a parent")
        cloud_limits.check_cron(schedule.cron)
        self._check_pipeline(schedule.create_pipeline_job_request)

    def CreateSchedule(self, request):
        self._check_schedule(request.schedule)
        schedule = self._stored(self.schedules, request.parent, "schedules", request.schedule)
        schedule.state = schedule.ACTIVE
        schedule.next_run_time.GetCurrentTime()
        return schedule

    def UpdateSchedule(self, request):
        schedule, mask = lookup(self.schedules, request.schedule.name), request.update_mask
        require(
            mask.paths and mask.IsValidForDescriptor(schedule.DESCRIPTOR), "Invalid update_mask"
        )
        mask.MergeMessage(request.schedule, schedule, True, True)
        self._check_schedule(schedule)
        return schedule

    def ListSchedules(self, request):
        every = self.schedules.values()
        found = [s for s in every if matches(request.filter, {"display_name": s.display_name})]
        return paged(request, found, types().ListSchedulesResponse, "schedules")

    def PauseSchedule(self, request):
        schedule = lookup(self.schedules, request.name)
        require(schedule.state == schedule.ACTIVE, "Only an active schedule can be paused.")
        schedule.state = schedule.PAUSED

    def ResumeSchedule(self, request):
        schedule = lookup(self.schedules, request.name)
        require(schedule.state == schedule.PAUSED, "Only a paused schedule can be resumed.")
        schedule.state = schedule.ACTIVE

    def DeleteSchedule(self, request):
        del self.schedules[lookup(self.schedules, request.name).name]
        return operations_pb2.Operation(name=f"{request.name}/operations/1", done=True)

    def fire(self):
        """The one schedule's time has come. Returns the run's id, or None if it is skipped."""
        with self.server.lock:
            [schedule] = self.schedules.values()
            ours = [job for job in self.pipelines.values() if job.schedule_name == schedule.name]
            active = sum(state(job) not in _ENDED for job in ours)
            if (
                schedule.state != schedule.ACTIVE
                or 0 < schedule.max_concurrent_active_run_count <= active
            ):
                return None
            request = copy.deepcopy(schedule.create_pipeline_job_request)
            request.pipeline_job.schedule_name = schedule.name
            request.pipeline_job.labels.clear()  # As users have reported.
            request.pipeline_job_id = f"{request.pipeline_job.display_name}-{next(self._ids)}"
            schedule.started_run_count += 1
            self.CreatePipelineJob(request)
            return request.pipeline_job_id
