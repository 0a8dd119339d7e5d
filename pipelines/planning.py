"""What a spec would need on its TPU: the hardware, whether it fits, and a rough cost. Offline."""

from pathlib import Path

from tpuline.cloud.workspace import Workspace
from tpuline.components.checks import training_shards, validate
from tpuline.pipelines import fit
from tpuline.specs.accelerators import SLICES, Slice
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fitting import engine_on, require_suited
from tpuline.specs.footprints import Footprint, Question
from tpuline.specs.manifests import Hardware, Part
from tpuline.specs.progress import Notice, Notify, Progress, logged, silent
from tpuline.specs.recipe import derive_recipe
from tpuline.specs.run import RunSpec

_IMAGENET_EXAMPLES, _IMAGENET_CLASSES = 1_281_167, 1000
# Assumed shares of the chips' peak arithmetic and memory bandwidth. The slower of the two decides.
_ARITHMETIC_SHARE, _BANDWIDTH_SHARE = 0.4, 0.8


class Suggestion(Part):
    overrides: tuple[str, ...]
    batch_size: int
    hbm_bytes: int


class Plan(Part):
    accelerator: str
    topology: str
    hardware: Hardware
    examples: int
    classes: int
    batch_size: int
    steps: int
    fits: bool | None = None
    """None when it was not checked."""
    reason: str
    hbm_bytes: int | None = None
    hbm_limit_bytes: int
    flops_per_step: float | None = None
    hours: float | None = None
    cost_usd: float | None = None
    suggestion: Suggestion | None = None
    cached: bool = False
    notes: tuple[str, ...] = ()


def plan(
    spec: RunSpec,
    examples: int | None = None,
    progress: Progress = silent,
    notify: Notify = logged,
) -> Plan:
    """With a number of training `examples`, the data is not looked at."""
    tpu = spec.cloud.slice if spec.cloud else None
    if spec.cloud is None or tpu is None:
        raise InvalidInputError(
            "cloud.accelerator: a plan is for a TPU slice. Add one, as in cloud.accelerator=v3-8."
        )
    if spec.train.batch_size:  # Before the data is read, which may take long.
        require_suited(tpu, spec.train, spec.train.batch_size, None)
    examples, classes, shards, notes = _data(spec, examples, progress)
    recipe = derive_recipe(spec.model, spec.train, examples)
    require_suited(tpu, spec.train, recipe.batch_size, shards)
    hardware = Hardware(
        engine=engine_on(tpu, spec.train),
        devices=tpu.devices,
        kind=f"TPU {tpu.family}",
        hosts=tpu.hosts,
        precision=recipe.precision or "bfloat16",
    )
    unchecked = Plan(
        accelerator=str(tpu),
        topology=tpu.topology,
        hardware=hardware,
        examples=examples,
        classes=classes,
        batch_size=recipe.batch_size,
        steps=recipe.steps,
        reason="Fit was not checked: that needs the `tpu` extra, on Linux x86-64. In tpuline's "
        "folder, run: pip install '.[tpu]'",
        hbm_limit_bytes=tpu.hbm_bytes,
        notes=tuple(notes),
    )
    if not fit.can_compile():
        return unchecked

    scored = spec.train.eval_batch_size or recipe.batch_size
    question = Question(
        accelerator=str(tpu),
        recipe=fit.shaping(recipe),
        classes=classes,
        eval_batch_size=scored + -scored % tpu.devices,
        most_steps=spec.train.most_steps,
        code=spec.model.code,
    )
    cache = Workspace(Path(spec.output)).cache / "plans"
    footprint, cached = fit.footprint_of(question, cache, notify)
    fits = fit.fits(question, footprint)
    suggestion = None if fits else _suggestion(question, footprint, cache, notify)
    hours = _hours(tpu, footprint, recipe.steps) if fits else None
    price = tpu.generation.usd_a_chip_hour
    cost = hours * tpu.chips * price if hours and price else None
    if hardware.engine == "tensorflow":
        notes.append("JAX compiled the steps. TensorFlow's use the same compiler, and may differ.")
    if hours and not price:
        notes.append(f"No price is known for {tpu.family}.")
    if cost and spec.cloud.max_cost_usd and cost > spec.cloud.max_cost_usd:
        notes.append(f"The estimate is above cloud.max_cost_usd, {spec.cloud.max_cost_usd:g}.")
    found = {
        "fits": fits,
        "reason": _verdict(tpu, footprint, fits, suggestion),
        "hbm_bytes": footprint.hbm_bytes,
        "flops_per_step": footprint.flops,
        "hours": hours,
        "cost_usd": cost,
        "suggestion": suggestion,
        "cached": cached,
        "notes": tuple(notes),
    }
    return unchecked.model_copy(update=found)


def gib(size: int) -> str:
    return f"{size / (1 << 30):,.2f} GiB"


def _data(
    spec: RunSpec, examples: int | None, progress: Progress
) -> tuple[int, int, int | None, list[str]]:
    """The training examples, the classes, the training shards, and what was assumed."""
    remote = any("://" in str(place) for place in (spec.data.source, spec.data.validation))
    if examples is None and not remote:
        found = validate(spec, progress)
        inventory = found.inventory
        return inventory.examples["train"], len(inventory.classes), training_shards(found), []
    examples, classes = examples or _IMAGENET_EXAMPLES, spec.data.classes or _IMAGENET_CLASSES
    note = (
        f"The data was not read, so its shards were not counted. Assumed: {examples:,} training "
        f"examples (--examples) and {classes:,} classes (data.classes)."
    )
    return examples, classes, None, [note]


def _suggestion(
    question: Question, footprint: Footprint, cache: Path, notify: Notify
) -> Suggestion | None:
    sizes = f"{gib(footprint.hbm_bytes)} of {gib(SLICES[question.accelerator].hbm_bytes)}"
    notify(Notice(f"Too large: {sizes} a device. Looking for a batch that fits."))
    found = fit.smaller_that_fits(question, footprint, cache, notify)
    if found is None:
        return None
    smaller, size = found[0], found[0].recipe.batch_size
    overrides = [f"train.batch_size={size}"] if size != question.recipe.batch_size else []
    if smaller.eval_batch_size != question.eval_batch_size:
        overrides.append(f"train.eval_batch_size={smaller.eval_batch_size}")
    return Suggestion(overrides=tuple(overrides), batch_size=size, hbm_bytes=found[1].hbm_bytes)


def _verdict(tpu: Slice, footprint: Footprint, fits: bool, suggestion: Suggestion | None) -> str:
    sizes = (
        f"the {footprint.largest} step needs {gib(footprint.hbm_bytes)} on each device, and a "
        f"{tpu.family} device has {gib(tpu.hbm_bytes)}"
    )
    if fits:
        return f"It fits: {sizes}."
    if footprint.hbm_bytes <= tpu.hbm_bytes:
        sizes += f", of which {1 - fit.USABLE_SHARE:.0%} should stay free"
    advice = "No smaller batch was found to fit: lower model.image_size, or use a larger chip."
    if suggestion:
        advice = f"Checked to fit, in {gib(suggestion.hbm_bytes)}: {' '.join(suggestion.overrides)}"
    return f"It does not fit: {sizes}. {advice}"


def _hours(tpu: Slice, footprint: Footprint, steps: int) -> float:
    chip = tpu.generation
    arithmetic = (footprint.flops or 0) / (chip.teraflops * 1e12 * _ARITHMETIC_SHARE)
    memory = (footprint.traffic_bytes or 0) / (chip.gigabytes_a_second * 1e9 * _BANDWIDTH_SHARE)
    return steps * max(arithmetic, memory) / tpu.chips / 3600
