"""Adapts a spec to run on Vertex AI: its images, hardware and paths. It uses no network."""

import json

from tpuline.cloud import container_images
from tpuline.cloud.release import release
from tpuline.pipelines.vertex import preflight
from tpuline.specs.addresses import in_bucket
from tpuline.specs.budget import STEP_SIZES
from tpuline.specs.cloud import ImagesSpec
from tpuline.specs.costs import CostEstimate, timeout_seconds
from tpuline.specs.image_sections import BeamSpec
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import TrainSpec
from tpuline.specs.vertex_context import VertexContext, vertex_context_of
from tpuline.storage.workspace import SCRATCH


def base_context(spec: RunSpec) -> VertexContext:
    """The spec's project, region and bucket, which is enough to find its runs."""
    return vertex_context_of(spec, release())


def resolve_context(spec: RunSpec) -> VertexContext:
    """The context with its images and timeout. Raises unless Vertex AI can train the spec."""
    vertex = base_context(spec)
    preflight.require_trainable(spec)
    images, kind = vertex.cloud.images, training_image(spec, vertex)
    steps = images.steps or container_images.tagged(vertex, "steps")
    train = images.train or (steps if kind == "steps" else container_images.tagged(vertex, kind))
    images = ImagesSpec(steps=steps, train=train, serving=container_images.for_serving(vertex))
    timeout = timeout_seconds(vertex.cloud)
    return with_images(vertex, images).model_copy(update={"timeout_seconds": timeout})


def with_budget(
    vertex: VertexContext, estimate: CostEstimate, max_cores: int | None = None
) -> VertexContext:
    """Apply the estimate's timeout and cores per step, within the quota of `max_cores`."""
    cores = estimate.step_cores
    if max_cores is not None and not vertex.cloud.step_cores:
        allowed = max((size for size in STEP_SIZES if size <= max_cores), default=STEP_SIZES[0])
        cores = {step: min(count, allowed) for step, count in cores.items()}
    seconds = round(estimate.timeout_hours * 3600)
    return vertex.model_copy(update={"timeout_seconds": seconds, "step_cores": cores})


def with_images(vertex: VertexContext, images: ImagesSpec) -> VertexContext:
    machine = {"images": images, "accelerator": vertex.machine.name}
    return vertex.model_copy(update={"cloud": vertex.cloud.model_copy(update=machine)})


def training_image(spec: RunSpec, vertex: VertexContext) -> container_images.Kind:
    if job_train_spec(spec, vertex).engine == "jax":
        return "tpu"
    return "gpu" if vertex.machine.gpus else "steps"


def job_train_spec(spec: RunSpec, vertex: VertexContext) -> TrainSpec:
    """The `train` section, with the job's devices and with its checkpoints in a bucket."""
    train, machine = spec.train, vertex.machine
    checkpoints = train.checkpoints if in_bucket(train.checkpoints or "") else None
    changes = {
        "tpu": "local" if machine.slice else None,
        "devices": None if machine.slice else machine.gpus or train.devices,
        "checkpoints": checkpoints or f"{vertex.home}/models",
    }
    return train.model_copy(update=changes)


def for_steps(spec: RunSpec, vertex: VertexContext) -> RunSpec:
    """The spec as the steps get it. Its data and weights must be in the bucket already."""
    beam = spec.data.beam and _cloud_beam(spec.data.beam, vertex)
    data = spec.data.model_copy(update={"beam": beam})
    changes = {"data": data, "train": job_train_spec(spec, vertex), "cloud": vertex.cloud}
    unused = dict.fromkeys(("schedule", "tune"))
    return spec.model_copy(update={**changes, **unused, "output": str(SCRATCH)})


def _cloud_beam(beam: BeamSpec, vertex: VertexContext) -> BeamSpec:
    """Give Dataflow the run's account, network, key and labels, unless its options set them."""
    if beam.runner != "DataflowRunner":
        return beam if in_bucket(beam.staging or "") else beam.model_copy(update={"staging": None})
    cloud, flags = vertex.cloud, {option.partition("=")[0] for option in beam.options}
    settings = {
        "--service_account_email": cloud.service_account,
        "--network": cloud.network and cloud.network.rpartition("/")[2],
        "--dataflow_kms_key": cloud.encryption_key,
        "--labels": json.dumps(vertex.labels),
    }
    added = (f"{flag}={value}" for flag, value in settings.items() if value and flag not in flags)
    return beam.model_copy(update={"options": (*beam.options, *added)})
