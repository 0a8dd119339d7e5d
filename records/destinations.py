"""Where a conversion puts its shards: a local folder, or a bucket."""

import errno
import itertools
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpuline.cloud import beam
from tpuline.records.beam_staging import staging_folder
from tpuline.records.images.shards import ShardJob, source_changed_error, write_shard, write_shards
from tpuline.records.integrity import Journal
from tpuline.records.parallel import ordered_map
from tpuline.records.sources.listing import ExistingShard
from tpuline.specs.addresses import in_bucket
from tpuline.specs.image_sections import BeamSpec
from tpuline.specs.manifests import Records, Shard
from tpuline.specs.progress import Progress
from tpuline.storage import gcs
from tpuline.storage.atomic import atomic_write
from tpuline.storage.digests import first_damaged_file
from tpuline.storage.workspace import Workspace

# A shard that exists already, and the name that it gets among the records.
_Named = tuple[str, ExistingShard]


class Destination(ABC):
    def __init__(self, workspace: Workspace, key: str) -> None:
        self.key, self.store, self.folder = key, workspace.store, workspace.records(key)
        self.earlier = self.store.find_intact(self.folder, Records)
        """The manifest, if these records were finished before."""
        self.location = self.store.address(self.folder)
        """The path or the address that shards are written to."""

    @abstractmethod
    def intact_shards(self, progress: Progress) -> list[Shard]:
        """The shards that an earlier conversion left here, and that are still as it wrote them."""

    @abstractmethod
    def write(
        self, existing: Sequence[_Named], jobs: Sequence[ShardJob], beam_spec: BeamSpec | None
    ) -> Iterator[Shard]:
        """Link or copy the `existing` shards and run the `jobs`. Yields each finished shard."""

    def finish(self, records: Records) -> None:
        self.store.write(self.folder, records)


class BucketDestination(Destination):
    """Each shard goes straight to the bucket, because a cloud step's disk is small."""

    def intact_shards(self, progress: Progress) -> list[Shard]:
        sizes = {blob.name: blob.size for blob in gcs.list_below(self.location)}
        shards = self.earlier.shards if self.earlier else ()
        return [shard for shard in shards if sizes.get(shard.name) == shard.size]

    def write(
        self, existing: Sequence[_Named], jobs: Sequence[ShardJob], beam_spec: BeamSpec | None
    ) -> Iterator[Shard]:
        yield from ordered_map(lambda named: self._copy(*named), existing, gcs.CONNECTIONS)
        yield from _run_jobs(jobs, beam_spec)

    def _copy(self, name: str, source: ExistingShard) -> Shard:
        if in_bucket(source.uri):
            gcs.copy(source.uri, f"{self.location}/{name}")
        else:
            gcs.upload(Path(source.uri), f"{self.location}/{name}")
        return _manifest_entry(name, source, in_place=False)


class LocalDestination(Destination):
    """New records gather in a hidden folder, and a journal lets a killed conversion resume."""

    def __init__(self, workspace: Workspace, key: str) -> None:
        super().__init__(workspace, key)
        self._journal = Journal(workspace.shard_journal(key))
        self._work = self.folder if self.earlier else _partial_folder(self.folder)
        self.location = str(self._work)

    def intact_shards(self, progress: Progress) -> list[Shard]:
        shards = self.earlier.shards if self.earlier else self._journal.shards()
        return self._journal.intact(self._work, shards, progress)

    def write(
        self, existing: Sequence[_Named], jobs: Sequence[ShardJob], beam_spec: BeamSpec | None
    ) -> Iterator[Shard]:
        self._require_space(jobs)
        linked = ordered_map(lambda named: self._link(*named), existing)
        for shard in itertools.chain(linked, _run_jobs(jobs, beam_spec)):
            self._journal.add(self._work, shard)
            yield shard

    def finish(self, records: Records) -> None:
        # Waiting for the manifest to reach the disk would wait for every shard before it.
        self.store.write(self._work, records, durable=False)
        if not self.earlier:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._work.rename(self.folder)

    def _require_space(self, jobs: Sequence[ShardJob]) -> None:
        """Fail now if even the images that are stored unchanged would not fit."""
        needed, free = sum(job.min_size for job in jobs), shutil.disk_usage(self._work).free
        if needed > free:
            sizes = f"the records need {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB is free"
            message = f"{os.strerror(errno.ENOSPC)}: {sizes}"
            raise OSError(errno.ENOSPC, message, str(self.folder.parent))

    def _link(self, name: str, source: ExistingShard) -> Shard:
        if first_damaged_file(Path(), {source.uri: source.digest}):
            raise source_changed_error(source.path)
        path = self._work / name
        path.unlink(missing_ok=True)
        if source.in_place:
            path.symlink_to(source.uri)
        else:  # It is a copy in the cache, which may be deleted.
            try:
                os.link(source.uri, path)
            except OSError:
                shutil.copyfile(source.uri, path)
        return _manifest_entry(name, source, source.in_place)


def _partial_folder(folder: Path) -> Path:
    """Make the hidden folder, and delete what unfinished conversions of other data left."""
    work = folder.with_name(f".{folder.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    for other in set(folder.parent.glob(".*.partial")) - {work}:
        shutil.rmtree(other, ignore_errors=True)
    for half_written in work.glob(".*.partial"):
        half_written.unlink()
    return work


def _manifest_entry(name: str, source: ExistingShard, in_place: bool) -> Shard:
    copied = {key: getattr(source, key) for key in ("split", "examples", "size", "digest", "gzip")}
    return Shard(name=name, in_place=in_place, **copied)


def _run_jobs(jobs: Sequence[ShardJob], beam_spec: BeamSpec | None) -> Iterator[Shard]:
    if not (beam_spec and jobs):
        yield from write_shards(jobs)
        return
    folder = jobs[0].folder
    staging = staging_folder(beam_spec, (e.place for job in jobs for e in job.examples))
    if in_bucket(folder) or not in_bucket(staging):
        yield from beam.beam_map(beam_spec, staging, write_shard, jobs)
        return
    # The workers cannot reach this disk, so they write to the staging bucket.
    remote = f"{staging}/shards-{uuid.uuid4().hex}"

    def download(shard: Shard) -> Shard:
        with atomic_write(Path(folder, shard.name)) as file:
            gcs.download(f"{remote}/{shard.name}", file)
        return shard

    try:
        moved = [job._replace(folder=remote) for job in jobs]
        yield from ordered_map(download, beam.beam_map(beam_spec, staging, write_shard, moved))
    finally:
        beam.remove(remote)
