"""Prepares a spec's run for Vertex AI, so that whatever can fail does so before it costs money."""

import datetime
import itertools
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from tpuline.cloud import account, container_images
from tpuline.cloud.vertex import pipeline_jobs
from tpuline.pipelines.compiler import compile_pipeline
from tpuline.pipelines.training_plan import KnownSize, Plan, plan_training
from tpuline.pipelines.vertex import cloud_spec, data_upload, model_inputs, preflight
from tpuline.pipelines.vertex.check_result import Check
from tpuline.pipelines.vertex.data_upload import Upload
from tpuline.pipelines.vertex.doctor import Doctor
from tpuline.pipelines.vertex.quota_checks import check_step_quota
from tpuline.pipelines.vertex.search_plan import plan_trials, variants_for_steps
from tpuline.records.images.decoder import has_image_ending
from tpuline.records.images.splits import DEFAULT_SHARE
from tpuline.records.sources.archives import ARCHIVE_ENDINGS
from tpuline.specs.addresses import in_bucket
from tpuline.specs.automation import ScheduleSpec
from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.loader import anchored
from tpuline.specs.progress import Notice, Notify, Progress, logged, silent
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import Search
from tpuline.specs.tasks import task_spec
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import gcs

# Nothing can be submitted without these, so there is no use in ignoring them.
_REQUIRED_CHECKS = ("credentials", "images")


@dataclass(frozen=True)
class Submission:
    vertex: VertexContext
    plan: Plan
    checks: list[Check]
    upload: Upload
    pipeline: dict[str, Any]

    def question(self, action: str) -> str:
        """What to ask before spending. It names the cost that outlasts the run."""
        endpoint = self.plan.estimate and self.plan.estimate.endpoint_per_month
        lasting = f", with an endpoint at {endpoint} a month" if endpoint else ""
        return f"{action} in the project {self.vertex.project}{lasting}?"

    def start(self) -> str:
        """Delete the stale uploads, submit the run, and return its id."""
        self.upload.prune()
        return pipeline_jobs.submit(self.vertex, self.pipeline)


def prepare(
    spec: RunSpec,
    *,
    examples: int | None = None,
    ignore: Collection[str] = (),
    spec_args: Sequence[str] = ("SPEC",),
    base: Path | None = None,
    promote: bool = True,
    search: Search | None = None,
    progress: Progress = silent,
    notify: Notify = logged,
) -> Submission:
    """Run the checks, and upload what the run needs. It starts nothing, and removes nothing.

    `ignore` names checks of `doctor` that may fail. `spec_args` are the command line's spec and
    overrides, for suggested commands. `base` is the spec's folder, if not the working one.
    With a `search`, the run is that search, and `spec` is the search's own.
    """
    spec = anchored(spec, Path.cwd())
    if search or not promote:
        spec = spec.model_copy(update={"deploy": None})
    vertex = cloud_spec.resolve_context(spec)
    doctor = Doctor(spec, vertex, spec_args)
    optional = [name for name in doctor.checks() if name not in _REQUIRED_CHECKS]
    preflight.require_ignorable(ignore, optional)
    if spec.train.checkpoints and not in_bucket(spec.train.checkpoints):
        notify(Notice(f"train.checkpoints is local, so the job uses {vertex.home}/models."))
    preflight.require_offered(vertex.cloud, ignore)

    def plan(one: RunSpec, size: KnownSize | None) -> Plan:
        cloud = _for_planning(one, vertex).model_copy(update={"deploy": spec.deploy})
        count = examples or (size and size.examples) or None
        return _require_fit(plan_training(cloud, count, progress, notify, size))

    # Planning for remote data lists the bucket, so it waits until the checks have passed.
    planned = None if in_bucket(spec.data.source) else plan(spec, None)
    inputs = model_inputs.collect_model_inputs(spec.task, spec.model)
    space, variant_inputs = variants_for_steps(search, vertex) if search else (None, [])
    checks = list(doctor.run_checks())
    _require_passed(checks, ignore)
    size = KnownSize() if planned else _measure_source(spec)
    planned = planned or plan(spec, size)
    if search:
        planned = plan_trials(search, planned, size, plan)
    assert planned.estimate
    try:
        quotas = doctor.quotas
    except TpulineError:  # The checks have already said that they cannot be read.
        quotas = {}
    # Only now is the size of the job's disk known.
    disk = Check("step-quota", *check_step_quota(vertex, quotas, planned.estimate.job_disk_gb))
    _require_passed([disk], ignore)
    cores = quotas.get(account.CORES_METRIC)
    max_cores = cores.limit if cores and cores.limit >= 0 else None
    vertex = cloud_spec.with_budget(_pin_images(vertex), planned.estimate, max_cores)
    upload = data_upload.upload(spec, vertex, base or Path.cwd(), progress)
    for files in (inputs, *variant_inputs):
        files.upload(vertex, progress)
    moved = upload.apply(spec).model_copy(update={"model": inputs.model})
    pipeline = compile_pipeline(
        cloud_spec.for_steps(moved, vertex), vertex, promote=promote, search=space
    )
    return Submission(vertex, planned, checks, upload, YAML(typ="safe").load(pipeline))


def compile_for_vertex(spec: RunSpec, spec_args: list[str], ignore: Collection[str]) -> str:
    """The pipeline's YAML. It is made offline, so images and hub weights are named, not pinned.

    It makes `plan`'s checks, with the estimate of memory in place of the TPU compiler.
    """
    vertex = cloud_spec.resolve_context(spec)
    preflight.require_region_and_cron(spec, ignore)
    data_upload.require_remote_data(spec, "where Vertex AI cannot read it", spec_args)
    inputs = model_inputs.collect_model_inputs(spec.task, spec.model, download=False)
    moved = spec.model_copy(update={"model": inputs.model})
    with tempfile.TemporaryDirectory(prefix="tpuline-") as scratch:  # For the plan's cache.
        cloud = _for_planning(spec, vertex).model_copy(update={"output": scratch})
        planned = _require_fit(plan_training(cloud, notify=lambda _: None, use_compiler=False))
    assert planned.estimate
    vertex = cloud_spec.with_budget(vertex, planned.estimate)
    return compile_pipeline(cloud_spec.for_steps(moved, vertex), vertex)


def require_schedulable(spec: RunSpec, spec_args: list[str]) -> ScheduleSpec:
    if spec.schedule is None:
        raise InvalidInputError(
            'schedule: the spec has none. Add one, as in schedule: {cron: "0 3 * * 1"}.'
        )
    preflight.require_portable_cron(spec.schedule)
    data_upload.require_remote_data(spec, "so a scheduled run would never see it change", spec_args)
    return spec.schedule


def next_times(when: ScheduleSpec, count: int = 3) -> list[datetime.datetime]:
    return list(itertools.islice(when.times(datetime.datetime.now(datetime.UTC)), count))


def _for_planning(spec: RunSpec, vertex: VertexContext) -> RunSpec:
    train = cloud_spec.job_train_spec(spec, vertex)
    return spec.model_copy(update={"train": train, "cloud": vertex.cloud})


def _require_fit(plan: Plan) -> Plan:
    if plan.fits is False:
        raise InvalidInputError(plan.reason)
    return plan


def _require_passed(checks: Sequence[Check], ignore: Collection[str]) -> None:
    lines = []
    for check in checks:
        if check.status == "failed" and check.name not in ignore:
            lines.append(f"{check.name}: {check.detail}")
            if check.fix:
                lines.append(f"  Fix: {check.fix}")
            if check.name not in _REQUIRED_CHECKS:
                lines.append(f"  Or go ahead with --ignore {check.name}.")
    if lines:
        raise InvalidInputError("\n".join([*lines, "Nothing was uploaded or started."]))


def _pin_images(vertex: VertexContext) -> VertexContext:
    images = vertex.cloud.images
    digests = {key: container_images.require_pinned(image) for key, image in images}
    return cloud_spec.with_images(vertex, images.model_copy(update=digests))


def _measure_source(spec: RunSpec) -> KnownSize:
    """List the source in its bucket. Images are counted only if each is a file of its own."""
    parts = spec.data.source.rstrip("/").split("/")
    for end in range(4, len(parts) + 1):
        archive = parts[end - 1].lower().endswith(ARCHIVE_ENDINGS) and gcs.find(
            "/".join(parts[:end])
        )
        if archive:
            return KnownSize(bytes=archive.size)
    label_file = gcs.find("/".join(parts))
    if label_file and not task_spec(spec.task).info.reads_images:
        return KnownSize(bytes=label_file.size)
    folder = (spec.data.images or "/".join(parts[:-1])) if label_file else "/".join(parts)
    objects = gcs.list_below(folder.rstrip("/")) if in_bucket(folder) else []
    images = [file for file in objects if has_image_ending(file.name)]
    if not images or (not label_file and 2 * len(images) <= len(objects)):
        return KnownSize(bytes=None if label_file else sum(file.size for file in objects))
    share = spec.data.validation if isinstance(spec.data.validation, float) else DEFAULT_SHARE
    examples = len(images) * (1 if isinstance(spec.data.validation, str) else 1 - share)
    classes = len({f"/{file.name}".split("/")[-2] for file in images})
    size = sum(file.size for file in images)
    in_folders = classes > 1 and not label_file and task_spec(spec.task).info.class_folders
    return KnownSize(max(1, round(examples)), classes if in_folders else None, size)
