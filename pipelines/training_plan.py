"""Plans a training offline: its hardware, whether it fits in memory, and its rough cost."""

from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from tpuline.components.checks import training_shards, validate
from tpuline.pipelines import memory_fit
from tpuline.pipelines.step_time import step_seconds
from tpuline.records.shard_plan import stored_size
from tpuline.specs import costs
from tpuline.specs.budget import LONGEST_JOB_SECONDS, RunSize
from tpuline.specs.cloud import CloudSpec
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.errors import Finding, InvalidInputError
from tpuline.specs.fields import FrozenModel
from tpuline.specs.footprints import Footprint, FootprintRequest
from tpuline.specs.hardware_checks import engine_on, require_compatible, require_divisible_batch
from tpuline.specs.machines import machine_for
from tpuline.specs.manifests import Hardware
from tpuline.specs.progress import Notify, Progress, logged, silent
from tpuline.specs.recipe import Recipe
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import resolve_recipe
from tpuline.specs.tasks import task_spec
from tpuline.storage.workspace import Workspace

# About the size of a CIFAR image.
_MIN_EXAMPLE_BYTES = 2000
_OTHER_ENGINE = "Memory was measured with JAX. TensorFlow uses the same compiler, but may differ."


class Plan(FrozenModel):
    accelerator: str
    topology: str | None
    hardware: Hardware
    examples: int
    classes: int
    batch_size: int
    steps: int
    fits: bool | None = None
    """None when it was not checked."""
    reason: str
    hbm_bytes: int | None = None
    """On each device, by the TPU compiler."""
    hbm_estimate_bytes: int | None = None
    """The same, estimated without the compiler."""
    hbm_limit_bytes: int | None
    flops_per_step: float | None = None
    hours: float | None = None
    cost_usd: float | None = None
    """Of the training steps alone, at the list price."""
    estimate: costs.CostEstimate | None = None
    suggestion: memory_fit.Suggestion | None = None
    cached: bool = False
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = Field(default=(), exclude=True)


class KnownSize(NamedTuple):
    """What a listing of remote data tells about it."""

    examples: int | None = None
    classes: int | None = None
    bytes: int | None = None


class _Dataset(NamedTuple):
    examples: int
    validation_examples: int
    classes: int
    bytes: int
    recipe: Recipe
    shards: int | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    uncertainty: float = 1
    """The real number of examples may be this many times as large."""


def plan_training(
    spec: RunSpec,
    examples: int | None = None,
    progress: Progress = silent,
    notify: Notify = logged,
    size: KnownSize | None = None,
    *,
    use_compiler: bool = True,
) -> Plan:
    """Plan for the spec's `cloud.accelerator`. It makes no checks that are only for Vertex AI."""
    if spec.cloud is None or spec.cloud.accelerator is None:
        raise InvalidInputError(
            "cloud.accelerator: a plan needs one. Add it, as in cloud.accelerator=v3-8."
        )
    cloud, tpu = spec.cloud, spec.cloud.slice
    if tpu and spec.train.batch_size:  # Before the data is read, which may take long.
        require_compatible(tpu, spec.train, spec.train.batch_size, None)
    data = _describe_dataset(spec, examples, size or KnownSize(), progress)
    recipe = data.recipe
    if tpu:
        require_compatible(tpu, spec.train, recipe.batch_size, data.shards)
        kind, precision = f"TPU {tpu.family}", recipe.precision or "bfloat16"
        engine, devices = engine_on(tpu, spec.train), tpu.devices
    else:
        machine = machine_for(cloud.accelerator)
        require_divisible_batch(recipe.batch_size, machine.gpus or 1, f" of {machine.name}")
        kind, precision = machine.family.upper(), recipe.precision or "float32"
        engine, devices = spec.train.engine, machine.gpus or spec.train.devices or 1
    result = Plan(
        accelerator=spec.cloud.accelerator,
        topology=tpu.topology if tpu else None,
        hardware=Hardware(
            engine=engine, devices=devices, kind=kind, hosts=cloud.hosts, precision=precision
        ),
        examples=data.examples,
        classes=data.classes,
        batch_size=recipe.batch_size,
        steps=recipe.steps,
        reason="Memory was not checked: that is done only for TPUs.",
        hbm_limit_bytes=tpu.hbm_bytes if tpu else None,
        notes=data.notes,
        findings=data.findings,
    )
    eval_batch_size = spec.train.eval_batch_size or recipe.batch_size
    request = FootprintRequest(
        accelerator=result.accelerator,
        devices=devices,
        recipe=recipe.shape_only().model_copy(update={"precision": precision}),
        classes=result.classes,
        eval_batch_size=eval_batch_size + -eval_batch_size % devices,
        most_steps=spec.train.most_steps,
        code=spec.model.code,
    )
    cache = Workspace(Path(spec.output)).cache / "plans"
    try:
        footprint, cached = memory_fit.footprint_of(request, cache, notify)
    except InvalidInputError as error:
        if engine == "jax":
            raise
        reason = f"The model's memory and speed are unknown, since JAX cannot trace it. {error}"
        result = result.model_copy(update={"reason": reason})
        return _with_cost(result, spec, cloud, RunSize(data_bytes=data.bytes))
    result = result.model_copy(update={"flops_per_step": footprint.flops, "cached": cached})
    if tpu:
        exact = use_compiler and memory_fit.can_compile()
        request = request.model_copy(update={"use_compiler": exact})
        result, footprint = _with_fit(result, request, footprint, cache, notify)
        if result.fits is False:
            return result
    batch_bytes = recipe.batch_size * data.bytes / (data.examples + data.validation_examples)
    hours = recipe.steps * step_seconds(result.accelerator, footprint, batch_bytes) / 3600
    # Charging each validation example as a training one leaves room for beam search and the like.
    eval_flops = (footprint.flops or 0) / recipe.batch_size * data.validation_examples
    result = result.model_copy(update={"hours": hours})
    return _with_cost(result, spec, cloud, RunSize(hours, data.bytes, eval_flops, data.uncertainty))


def _with_fit(
    result: Plan, request: FootprintRequest, estimate: Footprint, cache: Path, notify: Notify
) -> tuple[Plan, Footprint]:
    """The plan with its verdict on memory, and the compiler's footprint if there is one."""
    footprint, changes = estimate, dict[str, object](hbm_estimate_bytes=estimate.hbm_bytes)
    if request.use_compiler:
        compiled, cached = memory_fit.footprint_of(request, cache, notify)
        flops = max(compiled.flops or 0, estimate.flops or 0)  # It counts a loop only once.
        footprint = compiled.model_copy(update={"flops": flops})
        changes.update(hbm_bytes=compiled.hbm_bytes, flops_per_step=flops, cached=cached)
        if result.hardware.engine == "tensorflow":
            changes["notes"] = (*result.notes, _OTHER_ENGINE)
    verdict = memory_fit.check_fit(request, footprint, cache, notify)
    return result.model_copy(update=changes | verdict._asdict()), footprint


def _with_cost(result: Plan, spec: RunSpec, cloud: CloudSpec, work: RunSize) -> Plan:
    price, notes = costs.hourly(cloud), list(result.notes)
    cost = result.hours * price.low if result.hours and price else None
    if result.hours and not price:
        notes.append(f"No price is known for {result.accelerator.partition('-')[0]}.")
    expected = cloud.hours * price.low if cloud.hours and price else cost
    if expected and cloud.max_cost_usd and expected > cloud.max_cost_usd:
        notes.append(
            f"The estimate is above cloud.max_cost_usd, {cloud.max_cost_usd:g}, so on Vertex AI "
            "the run is likely to be stopped before its end."
        )
    estimate = costs.estimate(cloud, spec.schedule, work, spec.deploy)
    if (cloud.hours or result.hours or 0) * 3600 > LONGEST_JOB_SECONDS:
        notes.append("Training may pass Vertex AI's limit of 7 days. The next run resumes it.")
    return result.model_copy(update={"cost_usd": cost, "estimate": estimate, "notes": tuple(notes)})


def _describe_dataset(
    spec: RunSpec, examples: int | None, size: KnownSize, progress: Progress
) -> _Dataset:
    """Read local data. For remote data, or a given count, assume the task's typical sizes."""
    remote = any("://" in str(source) for source in (spec.data.source, spec.data.validation))
    if examples is None and not remote:
        scan = validate(spec, progress)
        counts, classes = scan.inventory.examples, len(scan.inventory.classes)
        sizes = counts["train"], counts["validation"], classes, stored_size(scan)
        return _Dataset(*sizes, scan.recipe, training_shards(scan), scan.inventory.findings)
    task = task_spec(spec.task)
    typical = task.info.typical_dataset
    by_size = size.bytes and max(1, size.bytes // typical.bytes_per_example)
    guessed = by_size and not (examples or size.examples or spec.train.steps)
    uncertainty = max(1, typical.bytes_per_example / _MIN_EXAMPLE_BYTES) if guessed else 1
    examples = examples or size.examples or by_size or typical.examples
    classes = spec.data.classes or size.classes or typical.classes
    stats = task.Stats.assumed(spec.data, examples) if task.Stats else None
    assumed = DatasetInfo(task=spec.task, examples={"train": examples}, stats=stats)
    recipe = resolve_recipe(spec.model, spec.train, assumed)
    assumptions = [
        f"{examples:,} training examples (--examples)",
        f"{classes:,} classes (data.classes)" if classes else "",
        stats.summary() if stats else "",
    ]
    note = (
        "The data was not read, and its shards were not counted. The cost and the timeout assume "
        f"{' and '.join(filter(None, assumptions))}."
    )
    validation = min(examples // 4, typical.validation_examples)
    sizes = examples, validation, classes, size.bytes or examples * typical.bytes_per_example
    return _Dataset(*sizes, recipe, notes=(note,), uncertainty=uncertainty)
