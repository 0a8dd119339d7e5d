"""Reads, writes and lists whole files by their address: a local path or a gs:// URI."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tpuline.specs.addresses import in_bucket
from tpuline.storage import byte_ranges, gcs
from tpuline.storage.atomic import atomic_write


def contents(folder: str) -> tuple[list[str], list[str]]:
    """The names of the subfolders and the files in `folder`. A missing folder counts as empty."""
    if in_bucket(folder):
        folders, objects = gcs.list_folder(folder)
        return folders, sorted(blob.name for blob in objects)
    _, folders, files = next(os.walk(folder), ("", [], []))
    return sorted(folders), sorted(files)


def exists(uri: str) -> bool:
    """True if there is a file at `uri`."""
    return bool(gcs.find(uri)) if in_bucket(uri) else os.path.isfile(uri)


def first_existing(folders: Iterable[str], name: str) -> str | None:
    """The address of the file `name` in the first of `folders` that has one."""
    return next(filter(exists, (f"{folder}/{name}" for folder in folders)), None)


def download(uri: str, path: Path) -> None:
    if in_bucket(uri):
        with atomic_write(path, durable=False) as file:
            gcs.download(uri, file)
    else:
        shutil.copyfile(uri, path)


def read(uri: str) -> bytes:
    return gcs.read(uri) if in_bucket(uri) else Path(uri).read_bytes()


def write(uri: str, content: bytes) -> None:
    """Write a file atomically. It has reached the disk or the bucket when this returns."""
    with byte_ranges.writing(uri) if in_bucket(uri) else atomic_write(Path(uri)) as file:
        file.write(content)


def remove(uri: str) -> None:
    if in_bucket(uri):
        gcs.delete(uri)
    else:
        Path(uri).unlink(missing_ok=True)


def copy(source: Path, folder: str, last: str = "") -> None:
    """Copy every file below `source`. The one named `last` goes last, to mark completion."""
    paths = [path for path in source.rglob("*") if path.is_file()]
    for path in sorted(paths, key=lambda path: path.name == last):
        write(f"{folder}/{path.relative_to(source).as_posix()}", path.read_bytes())
