"""The base for tasks that write their shards during the scan, such as those on tables or text.

The shards are kept in the cache until the files or the settings change. Conversion only links them.
"""

import itertools
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tpuline.records import tfrecord
from tpuline.records.index.table import ExampleIndex
from tpuline.records.scan import ScanResult
from tpuline.records.shard_writer import ShardWriter, describe_shard
from tpuline.records.sources.listing import ExistingShard, Listing, OtherTaskError
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.records.sources.tree import File
from tpuline.records.tasks import D, ScanContext, TaskData
from tpuline.specs.addresses import in_bigtable
from tpuline.specs.dataset import DatasetStats, ScanSummary, Split
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import PreparedShards, Shard
from tpuline.storage.atomic import atomic_folder, atomic_write
from tpuline.storage.digests import digest_bytes, digest_file, first_damaged_file, key_of
from tpuline.storage.manifests import DamagedFileError, read_manifest, write_manifest
from tpuline.storage.workspace import INDEX_FILE

# Raise it when the same files would give other shards or findings.
_FORMAT_VERSION = 4


class WrittenDataset(NamedTuple):
    examples: Mapping[Split, int]
    example_index: ExampleIndex
    stats: DatasetStats | None = None
    own_split: bool = False
    """True if the source says which examples are for validation."""


class PreparedTaskData(TaskData[D]):
    """A subclass implements `write`, and `find_files` too unless its source is a single file."""

    def find_files(self, data: D, context: ScanContext) -> Listing:
        """A listing whose `documents` are all the files that `write` will read."""
        listing = Listing()
        source = PathResolver(context.cache, listing).require(data.source, "data.source")
        if not isinstance(source, File):
            raise OtherTaskError(f"data.source: {source.path} is not a single file. Name one.")
        listing.documents = [source]
        return listing

    @abstractmethod
    def write(self, listing: Listing, writer: ShardWriter[D]) -> WrittenDataset:
        """Read the files, report bad rows to `writer.findings`, and `writer.write` each split."""

    def list_files(self, data: D, context: ScanContext) -> Listing:
        if in_bigtable(data.source):
            raise OtherTaskError(
                f"data.source: {context.task} reads no Bigtable table. Name files."
            )
        return self.find_files(data, context)

    def scan(self, data: D, context: ScanContext) -> ScanResult:
        task, cache, _, hosts, evaluation_only, tuning, assets = context
        listing = self.list_files(data, context)
        files = [(f.path, digest_file(Path(f.local_copy(cache)))) for f in listing.documents]
        findings = [finding.model_dump() for finding in listing.findings]
        settings = data.model_dump()
        purpose = evaluation_only, tuning, {n: digest_bytes(file) for n, file in assets.items()}
        key = key_of(_FORMAT_VERSION, task, settings, hosts, files, findings, purpose)
        for folder in cache.prepared(key):
            if prepared := _read_if_intact(folder):
                break
        else:
            with atomic_folder(folder) as partial:
                prepared = self._prepare(listing, ShardWriter(data, partial, context))
            for older in set(folder.parent.iterdir()) - {folder} if cache.writable else ():
                shutil.rmtree(older, ignore_errors=True)
        shards = _as_existing(folder, prepared.shards)
        return ScanResult(prepared.inventory, [], shards, prepared.own_split, {}, listing.columns)

    def _prepare(self, listing: Listing, writer: ShardWriter[D]) -> PreparedShards:
        written = self.write(listing, writer)
        for columns in writer.columns:
            listing.note_columns(columns)
        written.example_index.write(writer.folder / INDEX_FILE)
        inventory = ScanSummary(
            task=writer.task,
            fingerprint=key_of([shard.digest for shard in writer.shards]),
            examples=dict(written.examples),
            class_counts={},
            stats=written.stats,
            findings=(*listing.findings, *writer.findings.as_list()),
            hosts=writer.hosts,
            tuning=writer.tuning,
        )
        shards = tuple(writer.shards)
        prepared = PreparedShards(inventory=inventory, shards=shards, own_split=written.own_split)
        write_manifest(writer.folder, prepared, durable=False)
        return prepared

    def sample(self, scan: ScanResult, max_examples: int) -> ScanResult:
        """The first records of each split, in new shards beside the full ones."""
        folder, shards, counts = Path(scan.shards[0].uri).parent, [], {}
        for split in scan.inventory.examples:
            path = folder / f"sample-{split}"
            first = next(shard for shard in scan.shards if shard.split == split)
            with open(first.uri, "rb") as source, atomic_write(path, durable=False) as file:
                records = itertools.islice(tfrecord.read_records(source), max_examples)
                file.writelines(tfrecord.frame(record) for _, record in records)
            counts[split] = min(max_examples, first.examples)
            shards.append(describe_shard(path, split, counts[split]))
        inventory = scan.inventory.model_copy(update={"examples": counts})
        assets = (shard for shard in scan.shards if shard.split == "asset")
        return ScanResult(inventory, [], (*_as_existing(folder, shards), *assets))

    def index_scan(self, scan: ScanResult, data: D, ordered: bool) -> ExampleIndex:
        path = Path(scan.shards[0].uri).with_name(INDEX_FILE)
        if index := ExampleIndex.read(path):
            return index
        raise DamagedFileError(f"{path} is missing or damaged. Run again.")


def _read_if_intact(folder: Path) -> PreparedShards | None:
    with suppress(TpulineError):
        prepared = read_manifest(folder, PreparedShards)
        damaged = first_damaged_file(folder, {s.name: s.digest for s in prepared.shards})
        if not damaged and ExampleIndex.read(folder / INDEX_FILE):
            return prepared
    return None


def _as_existing(folder: Path, shards: Sequence[Shard]) -> tuple[ExistingShard, ...]:
    return tuple(
        ExistingShard(s.name, str(folder / s.name), False, s.split, s.examples, s.size, s.digest)
        for s in shards
    )
