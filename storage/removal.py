"""Measures and deletes folders of an output, so that a killed deletion leaves nothing half gone."""

import shutil
import uuid
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tpuline.specs.addresses import in_bucket
from tpuline.specs.progress import silent
from tpuline.storage import gcs
from tpuline.storage.manifests import MANIFEST
from tpuline.storage.transfers import for_each_file


def freed_bytes(addresses: Iterable[str]) -> list[int]:
    """What deleting each address in turn frees. A linked file counts when its last link goes."""
    links_gone: Counter[int] = Counter()

    def freed_by(path: Path) -> int:
        status = path.lstat()
        links_gone[status.st_ino] += 1
        return status.st_size if links_gone[status.st_ino] == status.st_nlink else 0

    def size(address: str) -> int:
        if in_bucket(address):
            return sum(blob.size for blob in filter(None, [gcs.find(address)])) or sum(
                blob.size for blob in gcs.list_below(address)
            )
        paths = [Path(address), *Path(address).rglob("*")]
        return sum(freed_by(path) for path in paths if path.is_symlink() or path.is_file())

    return [size(address) for address in addresses]


def remove(address: str, trash: Path) -> None:
    """Delete a file or a folder. A local one is only moved into `trash`, which takes an instant."""
    if not in_bucket(address):
        trash.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            Path(address).rename(trash / uuid.uuid4().hex)
        return
    # A folder without its manifest counts as unfinished, so the manifests go first.
    uris = [f"{address}/{blob.name}" for blob in gcs.list_below(address)] or [address]
    manifests = {uri for uri in uris if uri.endswith(f"/{MANIFEST}")}
    for batch in (sorted(manifests), [uri for uri in uris if uri not in manifests]):
        for_each_file(gcs.delete, batch, silent, "deleting")


def empty_trash(trash: Path) -> None:
    if trash.exists():
        shutil.rmtree(trash)
