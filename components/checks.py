"""The validate step's checks. They are kept out of its component, because KFP is slow to import."""

import dataclasses
import functools
import importlib.util
from collections.abc import Iterator, Sequence

from tpuline.components.version_comparison import changes_since_champion
from tpuline.components.warm_start import champion_assets
from tpuline.records import class_balance
from tpuline.records.cache import workspace_cache
from tpuline.records.conversion import records_key, records_manifest
from tpuline.records.index.builder import index_scan
from tpuline.records.scan import ScanResult, scan_dataset
from tpuline.records.shard_plan import plan_shards
from tpuline.records.tasks import task_data
from tpuline.specs import limits
from tpuline.specs.architectures import APPLICATIONS
from tpuline.specs.dataset import ScanSummary
from tpuline.specs.errors import Finding, InvalidInputError, missing_extra, warning
from tpuline.specs.hardware_checks import (
    require_compatible,
    require_divisible_batch,
    require_shard_per_host,
)
from tpuline.specs.model import HUB_NAME, IMAGENET
from tpuline.specs.progress import Progress, silent
from tpuline.specs.recipe import Recipe
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import resolve_recipe
from tpuline.specs.tasks import task_spec
from tpuline.storage.workspace import Workspace
from tpuline.trainers.tasks import task_model
from tpuline.trainers.weights.model_init import find_model_init

_CONVERTERS = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}
_ALL_LEAKED = (
    "every validation image is a copy of a training image, so nothing is left to evaluate on. "
    "Hold out other images; or, if they only look alike, set data.duplicates to exact"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidatedScan(ScanResult):
    """A scan that passed the checks, and the recipe that the rest of the run follows."""

    recipe: Recipe


def validate(
    spec: RunSpec,
    progress: Progress = silent,
    *,
    remember: bool = False,
    workspace: Workspace | None = None,
    tuning: bool = False,
) -> ValidatedScan:
    """Read every example, check local weights, and compare the data with the champion's.

    It writes nothing, except that with `remember` it caches what it decoded in the output folder.
    With `tuning`, the result holds only the training split, with a part of it held out.
    """
    require_converters(spec.export.formats)
    workspace = workspace or Workspace.of(spec.output)
    scan = check_for_conversion(
        spec, progress, remember=remember, workspace=workspace, tuning=tuning
    )
    if not scan.inventory.examples["validation"]:
        findings = [f for f in scan.inventory.findings if f.kind != "nothing_to_score"]
        raise InvalidInputError(f"data.source: in {spec.data.source}, {_ALL_LEAKED}.", findings)
    require_splittable(spec, scan)
    keras_file = spec.model.name in APPLICATIONS and spec.model.weights not in (None, IMAGENET)
    # tpuline's own backbones are known to convert.
    may_not_convert = spec.export.formats and spec.model.name in APPLICATIONS
    if spec.model.function or keras_file or may_not_convert:
        require_buildable(spec, scan)
    return scan if tuning else _with_data_changes(spec, scan, workspace, remember)


def require_splittable(spec: RunSpec, scan: ValidatedScan) -> None:
    """Raise unless the batch and the shards can be divided among `train`'s devices and hosts."""
    hosts = spec.train.cluster.hosts if spec.train.cluster else 1
    batch_size = scan.recipe.batch_size
    require_divisible_batch(batch_size, (spec.train.devices or 1) * hosts)
    if hosts > 1:
        require_shard_per_host(training_shards(scan), hosts)


def training_shards(scan: ScanResult) -> int:
    return sum(shard.split == "train" for shard in plan_shards(scan, 0))


def require_buildable(spec: RunSpec, scan: ValidatedScan) -> None:
    """Build the model, for the kinds of weights and code that nothing but Keras can check."""
    init = find_model_init(spec.task, spec.model)
    task = task_model(spec.task)
    model = task.build(scan.recipe, len(scan.inventory.classes), init)
    if spec.export.formats:
        task.require_formats(model, scan.recipe, spec.export.formats)


def require_converters(formats: Sequence[str]) -> None:
    if not all(importlib.util.find_spec(name) for kind in formats for name in _CONVERTERS[kind]):
        raise missing_extra("export.formats", "export")


def check_for_conversion(
    spec: RunSpec,
    progress: Progress,
    *,
    remember: bool,
    workspace: Workspace | None = None,
    tuning: bool = False,
) -> ValidatedScan:
    """The checks that conversion needs. Unlike `validate`, it allows an empty validation split."""
    if not HUB_NAME.fullmatch(spec.model.weights or ""):
        find_model_init(spec.task, spec.model)
    workspace = workspace or Workspace.of(spec.output)
    if tuning and not task_data(spec.task).can_tune:
        raise InvalidInputError(
            f"tune: {spec.task} cannot hold out a part of its training split. Try settings with "
            "`tpuline run --no-promote`."
        )
    task, assets = spec.task, champion_assets(spec.task, spec.train, workspace)
    with workspace_cache(workspace, spec.data.max_side, remember) as cache:
        scan = scan_dataset(
            spec.data, progress, cache, spec.hosts, task=task, tuning=tuning, assets=assets
        )
    inventory = scan.inventory
    recipe = resolve_recipe(spec.model, spec.train, inventory)
    _require_sensible_batches(spec, inventory)
    unusable = task_data(spec.task).check_recipe(scan, spec.data, recipe)
    findings = (*inventory.findings, *unusable, *_recipe_warnings(spec, recipe, inventory))
    inventory = inventory.model_copy(update={"findings": findings})
    return ValidatedScan(**{**vars(scan), "inventory": inventory}, recipe=recipe)


def _require_sensible_batches(spec: RunSpec, inventory: ScanSummary) -> None:
    examples = task_spec(spec.task).epoch_size(spec.train, inventory)
    for key in ("batch_size", "eval_batch_size"):
        if (size := getattr(spec.train, key) or 0) > max(examples, limits.REPEATING_BATCH_SIZE):
            raise InvalidInputError(
                f"train.{key}: {size:,} is more than the {examples:,} training examples, and the "
                f"limit for such a batch is {limits.REPEATING_BATCH_SIZE:,}. Lower it."
            )


def _with_data_changes(
    spec: RunSpec, scan: ValidatedScan, workspace: Workspace, remember: bool
) -> ValidatedScan:
    inventory = scan.inventory
    records = records_manifest(records_key(inventory, spec.data.seed), inventory, ())
    index = functools.partial(index_scan, scan, spec.data, ordered=False)
    changes = changes_since_champion(workspace, records, index, remember=remember)
    if changes is None:
        return scan
    before = {row.name: row.before for row in changes.by_class}
    after = {row.name: row.after for row in changes.by_class}
    drift = class_balance.drift(spec.data.source, before, after, changes.version)
    changed = {"data_changes": changes, "findings": (*inventory.findings, *drift)}
    return dataclasses.replace(scan, inventory=inventory.model_copy(update=changed))


def _recipe_warnings(spec: RunSpec, recipe: Recipe, inventory: ScanSummary) -> Iterator[Finding]:
    task = task_spec(spec.task)
    examples = task.epoch_size(spec.train, inventory)
    warnings = dict(task.warnings(spec.data, spec.model, recipe, inventory))
    if not inventory.examples["validation"]:
        warnings["nothing_to_score"] = f"`run` will refuse this data: {_ALL_LEAKED}"
    if recipe.batch_size > examples:
        warnings["large_batch"] = (
            f"train.batch_size ({recipe.batch_size:,}) is more than the {examples:,} training "
            f"{'images' if task.info.reads_images else 'rows'}, so each batch repeats some"
        )
    if (recipe.warmup_steps or 0) >= recipe.steps:
        warnings["long_warmup"] = (
            f"the warm-up takes {recipe.warmup_steps:,.0f} steps and the run has {recipe.steps:,}, "
            "so the learning rate never reaches its peak; lower train.warmup_epochs or warmup_steps"
        )
    if spec.train.profile and spec.train.profile[0] > recipe.steps:
        warnings["late_profile"] = f"train.profile starts after the last step, {recipe.steps:,}"
    if spec.cloud and spec.cloud.slice:
        try:
            require_compatible(spec.cloud.slice, spec.train, recipe.batch_size, None)
        except InvalidInputError as error:
            warnings["unsuited_slice"] = f"`plan` will refuse this: {error}".replace("\n", " ")
    for kind, detail in warnings.items():
        yield warning(kind, spec.data.source, detail)
