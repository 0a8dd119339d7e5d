"""Turns a scan into a folder of shards, and writes only those that are missing or damaged."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from tpuline.records.cache import workspace_cache
from tpuline.records.destinations import BucketDestination, Destination, LocalDestination
from tpuline.records.images.image_info import CONVERSION
from tpuline.records.images.shards import ShardJob, source_changed_error
from tpuline.records.index.builder import index_scan
from tpuline.records.scan import ScanResult, scan_dataset
from tpuline.records.shard_plan import plan_shards
from tpuline.records.tasks import task_data
from tpuline.specs.dataset import DatasetInfo, ScanSummary, stored_labels
from tpuline.specs.errors import warning
from tpuline.specs.manifests import Records, Shard
from tpuline.specs.progress import Progress, ProgressEvent, silent
from tpuline.specs.sections import DataSpec
from tpuline.specs.tasks import task_spec
from tpuline.storage import gcs
from tpuline.storage.digests import key_of
from tpuline.storage.manifests import Stored
from tpuline.storage.workspace import INDEX_FILE, Workspace

_ASSETS = "assets"


def records_key(inventory: ScanSummary, seed: int) -> str:
    task_fields = task_spec(inventory.task).info.records_key_fields
    fields = {"classes", "first_label", "max_side", "hosts", *task_fields}
    settings = inventory.model_dump(include=fields)
    return key_of("records", CONVERSION, inventory.fingerprint, settings, seed)


def records_manifest(key: str, inventory: ScanSummary, shards: Sequence[Shard]) -> Records:
    shared = {name: getattr(inventory, name) for name in DatasetInfo.model_fields}
    train_counts = inventory.class_counts.get("train", ())
    return Records(**shared, key=key, shards=tuple(shards), train_counts=train_counts)


def convert(
    found: ScanResult, data: DataSpec, output: str | Path, progress: Progress = silent
) -> Stored[Records]:
    """Write the records of `found`, which `validate` returned, into the local folder `output`."""
    workspace = Workspace(Path(output))
    workspace.root.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.root / ".records.lock"):
        destination = LocalDestination(workspace, records_key(found.inventory, data.seed))
        # Even if the shards are finished: the groups may have changed, which the key leaves out.
        index_scan(found, data).write(Path(destination.location, INDEX_FILE))
        return _convert(found.inventory, lambda: found, data, destination, progress)


def save_scan(
    scan: ScanResult, data: DataSpec, workspace: Workspace, folder: Path, *, will_convert: bool
) -> None:
    """Store in `folder` what `convert_saved_scan` needs, in another process or machine."""
    if not workspace.vertex:
        scan.save(folder)
        return
    # The list of examples points into this machine's disk, so it is of no use on another.
    if will_convert:
        _upload_index(scan, data, workspace, folder)
    if task_data(scan.inventory.task).reuses_assets:  # The second scan must use the same ones.
        for asset in (shard for shard in scan.shards if shard.split == "asset"):
            gcs.upload(Path(asset.uri), workspace.store.address(folder / _ASSETS / asset.path))
    workspace.store.write(folder, scan.inventory)


def _upload_index(scan: ScanResult, data: DataSpec, workspace: Workspace, folder: Path) -> None:
    index_scan(scan, data).write(folder / INDEX_FILE)
    workspace.store.upload(folder / INDEX_FILE)


def convert_saved_scan(
    folder: Path, data: DataSpec, workspace: Workspace, progress: Progress
) -> Stored[Records]:
    """Write the records of the scan that `save_scan` stored in `folder`."""
    if not workspace.vertex:
        return convert(ScanResult.load(folder), data, workspace.root, progress)
    inventory = workspace.store.read(folder, ScanSummary)
    destination = BucketDestination(workspace, records_key(inventory, data.seed))

    @functools.cache
    def scan_again() -> ScanResult:
        """The first scan's cache is in the bucket, so unchanged images are not decoded twice."""
        paths = workspace.store.download(folder / _ASSETS).glob("*")
        hosts, assets = inventory.hosts, {path.name: path.read_bytes() for path in paths}
        with workspace_cache(workspace, data.max_side, writable=False) as cache:
            task, tuning = inventory.task, inventory.tuning
            scan = scan_dataset(
                data, progress, cache, hosts, task=task, tuning=tuning, assets=assets
            )
        if records_key(scan.inventory, data.seed) != destination.key:
            raise source_changed_error(data.source)
        return scan

    if not workspace.store.exists(folder / INDEX_FILE):
        # Validation found nothing to train, but a user's own pipeline may convert all the same.
        _upload_index(scan_again(), data, workspace, folder)
    gcs.copy(workspace.store.address(folder / INDEX_FILE), f"{destination.location}/{INDEX_FILE}")
    return _convert(inventory, scan_again, data, destination, progress)


def _convert(
    inventory: ScanSummary,
    get_scan: Callable[[], ScanResult],
    data: DataSpec,
    destination: Destination,
    progress: Progress,
) -> Stored[Records]:
    """Find the intact shards, plan all shards, write the missing ones, and then the manifest."""
    folder, earlier = destination.folder, destination.earlier
    shards = {shard.name: shard for shard in destination.intact_shards(progress)}
    damaged = [s.name for s in earlier.shards if s.name not in shards] if earlier else []
    if earlier and not damaged:
        records = records_manifest(destination.key, inventory, earlier.shards)
        if records != earlier:  # An earlier release recorded less.
            destination.store.write(folder, records)
        return Stored(folder, records, reused=True)

    plan = plan_shards(get_scan(), data.seed)
    missing = [planned for planned in plan if planned.name not in shards]
    existing = [(planned.name, planned.existing) for planned in missing if planned.existing]
    settings = stored_labels(inventory), inventory.max_side, inventory.task, inventory.masks
    jobs = [
        ShardJob(destination.location, planned.name, planned.split, planned.examples, *settings)
        for planned in missing
        if not planned.existing
    ]
    total = sum(p.existing.examples if p.existing else len(p.examples) for p in plan)
    for shard in destination.write(existing, jobs, data.beam):
        shards[shard.name] = shard
        done = sum(shard.examples for shard in shards.values())
        progress(ProgressEvent("writing", done, total, "records"))
    records = records_manifest(destination.key, inventory, [shards[p.name] for p in plan])
    destination.finish(records)
    detail = "it was missing or had changed, and was made again"
    findings = (warning("damaged_shard", f"{destination.location}/{n}", detail) for n in damaged)
    return Stored(folder, records, reused=False, findings=tuple(findings))
