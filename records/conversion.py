"""Makes a survey's folder of shards: reuses it, mends it, resumes it, or writes it anew."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from tpuline.cloud import beam, gcs, storage
from tpuline.cloud.storage import Stored
from tpuline.cloud.workspace import Workspace
from tpuline.records.layout import plan_shards
from tpuline.records.parallel import ordered_map
from tpuline.records.pictures import CONVERSION
from tpuline.records.shards import ShardJob, changed, write_shard
from tpuline.records.sources.listing import ExistingShard
from tpuline.records.staging import staging_folder
from tpuline.records.survey import Survey
from tpuline.specs.addresses import in_bucket
from tpuline.specs.data import BeamSpec, DataSpec
from tpuline.specs.errors import TpulineError, warning
from tpuline.specs.manifests import FinishedShard, Inventory, Records, Shard
from tpuline.specs.progress import Progress, Tick, silent


def records_key(inventory: Inventory, seed: int) -> str:
    settings = inventory.model_dump(include={"classes", "first_label", "max_side", "hosts"})
    return storage.key_of("records", CONVERSION, inventory.fingerprint, settings, seed)


def convert(
    found: Survey, data: DataSpec, output: str | Path, progress: Progress = silent
) -> Stored[Records]:
    """`found` is what `validate` returned."""
    key = records_key(found.inventory, data.seed)
    folder = Workspace(Path(output)).records(key)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        earlier = storage.find_manifest(folder, Records)
        damaged = damaged_shards(folder, earlier.shards, progress) if earlier else []
        if earlier and not damaged:
            return Stored(folder, earlier, reused=True)
        work = folder if earlier else _unfinished(folder)
        whole = [s for s in earlier.shards if s not in damaged] if earlier else _resumed(work)
        records = Records(
            key=key,
            classes=found.inventory.classes,
            first_label=found.inventory.first_label,
            examples=found.inventory.examples,
            shards=_fill(work, found, data, {shard.name: shard for shard in whole}, progress),
            train_counts=found.inventory.class_counts["train"],
        )
        storage.write_manifest(work, records)
        for leftover in work.glob(".*"):
            leftover.unlink()
        if not earlier:
            shutil.rmtree(folder, ignore_errors=True)
            work.rename(folder)
    detail = "it was missing or had changed, and was made again"
    findings = [warning("damaged_shard", str(folder / shard.name), detail) for shard in damaged]
    return Stored(folder, records, reused=False, findings=tuple(findings))


def damaged_shards(
    folder: Path, shards: Sequence[Shard], progress: Progress = silent
) -> list[Shard]:
    def check(shard: Shard) -> Path | None:
        return storage.first_damaged(folder, {shard.name: shard.digest})

    damaged = []
    for done, (shard, bad) in enumerate(zip(shards, ordered_map(check, shards), strict=True), 1):
        progress(Tick("verifying", done, len(shards), "shards"))
        if bad:
            damaged.append(shard)
    return damaged


def require_whole(folder: Path, records: Records, progress: Progress = silent) -> None:
    if damaged := damaged_shards(folder, records.shards, progress):
        raise TpulineError(
            f"{folder / damaged[0].name} is missing or has changed since it was written. "
            "Run `tpuline convert` to have it made again."
        )


def _unfinished(folder: Path) -> Path:
    """Where the shards gather. What an unfinished conversion of other data left is of no use."""
    work = folder.with_name(f".{folder.name}.partial")
    for other in folder.parent.glob(".*.partial"):
        if other != work:
            shutil.rmtree(other, ignore_errors=True)
    work.mkdir(exist_ok=True)
    for cut_short in work.glob(".*.partial"):
        cut_short.unlink()
    return work


def _resumed(work: Path) -> list[Shard]:
    notes = (storage.find_manifest(work, FinishedShard, p.name) for p in work.glob(".*.done"))
    shards = [note.shard for note in notes if note]
    damaged = damaged_shards(work, shards)
    return [shard for shard in shards if shard not in damaged]


def _fill(
    work: Path, found: Survey, data: DataSpec, shards: dict[str, Shard], progress: Progress
) -> tuple[Shard, ...]:
    """`shards` are those that are there already."""
    inventory = found.inventory
    plan = plan_shards(found, data.seed)
    missing = [planned for planned in plan if planned.name not in shards]
    labels = {name: label for label, name in enumerate(inventory.classes, inventory.first_label)}
    jobs = [
        ShardJob(
            str(work), planned.name, planned.split, planned.examples, labels, inventory.max_side
        )
        for planned in missing
        if not planned.existing
    ]
    _require_space(work, jobs)
    links = [(work / planned.name, planned.existing) for planned in missing if planned.existing]
    linked = ordered_map(lambda link: _link(*link), links)
    written = _on_beam(data.beam, jobs) if data.beam and jobs else ordered_map(write_shard, jobs)
    for made in (linked, written):
        for shard in made:
            storage.write_manifest(work, FinishedShard(shard=shard), f".{shard.name}.done")
            shards[shard.name] = shard
            done = sum(shard.examples for shard in shards.values())
            progress(Tick("writing", done, len(found.examples), "images"))
    return tuple(shards[planned.name] for planned in plan)


def _require_space(work: Path, jobs: Sequence[ShardJob]) -> None:
    """Fail now if even the images that are stored as they are would not fit."""
    needed = sum(example.size for job in jobs for example in job.examples if example.clean_jpeg)
    free = shutil.disk_usage(work).free
    if needed > free:
        sizes = f"the records need {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB is free"
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: {sizes}", str(work.parent))


def _link(path: Path, source: ExistingShard) -> Shard:
    if storage.first_damaged(Path(), {source.uri: source.digest}):
        raise changed(source.path)
    path.unlink(missing_ok=True)
    if source.in_place:
        path.symlink_to(source.uri)
    else:  # A copy in the cache, which may be deleted.
        try:
            os.link(source.uri, path)
        except OSError:
            shutil.copyfile(source.uri, path)
    return Shard(
        name=path.name,
        split=source.split,
        examples=source.examples,
        size=source.size,
        digest=source.digest,
        gzip=source.gzip,
        in_place=source.in_place,
    )


def _on_beam(spec: BeamSpec, jobs: Sequence[ShardJob]) -> Iterator[Shard]:
    staging = staging_folder(spec, (e.place for job in jobs for e in job.examples)).uri
    if not in_bucket(staging):
        yield from beam.beam_map(spec, staging, write_shard, jobs)
        return
    work, remote = Path(jobs[0].folder), f"{staging}/shards-{uuid.uuid4().hex}"

    def fetch(shard: Shard) -> Shard:
        with storage.replacing(work / shard.name) as file:
            gcs.download(f"{remote}/{shard.name}", file)
        return shard

    try:
        moved = [job._replace(folder=remote) for job in jobs]
        yield from ordered_map(fetch, beam.beam_map(spec, staging, write_shard, moved))
    finally:
        beam.remove(remote)
