"""Writes shards and assets into a folder, for the tasks that do so during their scan."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Generic

from tpuline.records import tfrecord
from tpuline.records.row_findings import RowFindings
from tpuline.records.tasks import D, ScanContext
from tpuline.specs.dataset import Role, Split
from tpuline.specs.manifests import Shard
from tpuline.storage.digests import digest_file

SHARD_BYTES = 128 << 20


class ShardWriter(Generic[D]):
    """It also carries what a task's readers need: the `data` section, the cache and `findings`."""

    def __init__(self, data: D, folder: Path, context: ScanContext) -> None:
        self.data, self.folder = data, folder
        self.task, self.cache, self.progress, self.hosts = context[:4]
        self.evaluation_only, self.tuning, self.assets = context[4:]
        self.findings = RowFindings(data)
        self.shards: list[Shard] = []
        self.columns: list[dict[str, str]] = []
        """For each table that was read, its columns as `data.columns` would name them."""

    def write(self, split: Split, records: Iterable[tfrecord.Features], size: int = 0) -> int:
        """Spread `records` over enough shards for about `size` bytes. Returns the record count."""
        count = max(1, math.ceil(size / SHARD_BYTES))
        count += -count % self.hosts if split == "train" else 0
        paths = [self.folder / f"{split}-{n:05d}" for n in range(count)]
        total = 0
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for total, features in enumerate(records, 1):
                files[(total - 1) % count].write(tfrecord.frame(tfrecord.encode_example(features)))
        self.shards += [
            describe_shard(path, split, len(range(n, total, count)))
            for n, path in enumerate(paths[:total])
        ]
        return total

    def add_asset(self, name: str, content: bytes) -> None:
        """Store a file that is needed to decode the records, such as a vocabulary."""
        (self.folder / name).write_bytes(content)
        self.shards.append(describe_shard(self.folder / name, "asset", 0))


def describe_shard(path: Path, role: Role, records: int) -> Shard:
    """The manifest's entry for a shard that has been written."""
    size, digest = path.stat().st_size, digest_file(path)
    return Shard(name=path.name, split=role, examples=records, size=size, digest=digest)
