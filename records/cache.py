"""Caches what scans learnt about files, so that unchanged ones are not read or decoded again.

Everything in it can be worked out again, so a damaged cache is simply emptied.
"""

import atexit
import errno
import functools
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from tpuline.records.images.decoder import Frame, StoredImageInfo
from tpuline.records.images.image_info import CONVERSION, Converted, ImageInfo
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import TpulineError
from tpuline.specs.text import name_bytes
from tpuline.storage import uris
from tpuline.storage.atomic import atomic_write
from tpuline.storage.byte_ranges import ByteRange
from tpuline.storage.digests import key_of
from tpuline.storage.workspace import Workspace

_FORMAT_VERSION = 3
_QUERY_SIZE = 500
_DATABASE = "images.sqlite"
COPIES = "copies"
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS shards (path BLOB PRIMARY KEY, stamp TEXT, contents TEXT);
CREATE TABLE IF NOT EXISTS pictures (
    digest TEXT PRIMARY KEY, size, problem, content_key, width, height, clean, repairs,
    pack, pack_size, pack_start, pack_digest, own_width, own_height, orientation, sketch
);
"""


class Cache:
    def __init__(
        self,
        folder: Path | None = None,
        max_side: int | None = None,
        *,
        writable: bool = False,
        small_disk: bool = False,
    ) -> None:
        """Unless `writable`, the cache reads what is in `folder` and adds nothing to it.

        With `small_disk`, it keeps no converted images and no copies of shards.
        """
        self.small_disk = small_disk
        self._folder = folder.absolute() if folder else scratch_folder()
        self.writable = writable
        self._copies = self._folder if writable else scratch_folder()
        self._images = _versioned_folder(self._folder, max_side)
        self._file = self._images / _DATABASE
        self.converted = str(self._images / "converted") if writable and not small_disk else None
        self._database = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._database.close()

    def by_stamps(self, files: Sequence[tuple[str, str]]) -> Iterator[ImageInfo | None]:
        """The cached info for each path and stamp, or None if the file is new or has changed."""
        for start in range(0, len(files), _QUERY_SIZE):
            batch = [
                (name_bytes(path), stamp) for path, stamp in files[start : start + _QUERY_SIZE]
            ]
            query = (
                "SELECT path, stamp, pictures.* FROM files JOIN pictures USING (digest) "
                f"WHERE path IN ({','.join('?' * len(batch))})"
            )
            rows = {row[:2]: row[2:] for row in self._query(query, *(path for path, _ in batch))}
            yield from (self._image_info(*rows[file]) if file in rows else None for file in batch)

    def by_digest(self, digest: str) -> ImageInfo | None:
        rows = self._query("SELECT * FROM pictures WHERE digest=?", digest)
        return self._image_info(*rows[0]) if rows else None

    def sizes(self) -> set[int]:
        return {size for (size,) in self._query("SELECT size FROM pictures")}

    def remember(self, files: Iterable[tuple[str, str, ImageInfo]]) -> None:
        """Store each file's path, stamp and info."""
        if not self.writable:
            return
        known = [(path, stamp, info) for path, stamp, info in files if info.digest]
        stamps = [(name_bytes(path), stamp, info.digest) for path, stamp, info in known if stamp]
        with self._writing() as database:
            database.executemany(
                f"INSERT OR IGNORE INTO pictures VALUES ({','.join('?' * 16)})",
                (_row(info) for _, _, info in known),
            )
            database.executemany("REPLACE INTO files VALUES (?,?,?)", stamps)

    def shard_index(self, path: str, stamp: str) -> str | None:
        query = "SELECT contents FROM shards WHERE path=? AND stamp=?"
        rows = self._query(query, name_bytes(path), stamp)
        return rows[0][0] if rows else None

    def remember_shard(self, path: str, stamp: str, index: str) -> None:
        if stamp and self.writable:
            with self._writing() as database:
                row = name_bytes(path), stamp, index
                database.execute("REPLACE INTO shards VALUES (?,?,?)", row)

    def copy(self, name: str, stamp: str, write: Callable[[BinaryIO], None]) -> str:
        """The path of a local copy of `name`. `write` makes it, unless this `stamp` has one."""
        key = key_of(name)
        relative = Path(COPIES, key, key_of(stamp))
        target = self._copies / relative
        for path in (self._folder / relative, target):
            if stamp and path.is_file():
                if self.writable:
                    os.utime(path.parent)  # A cleaning removes the copies that are not used.
                return str(path)
        shutil.rmtree(target.parent, ignore_errors=True)
        with atomic_write(target) as file:
            write(file)
        return str(target)

    def forget(self, keys: Container[str]) -> None:
        """Drop the images that have these keys in an index, and any pack that is left unused."""
        with self._writing() as database:
            database.create_function("is_old", 1, lambda key: (key or "")[:16] in keys)
            database.execute("DELETE FROM pictures WHERE is_old(content_key)")
            database.execute("DELETE FROM files WHERE digest NOT IN (SELECT digest FROM pictures)")
        packs = {pack for (pack,) in self._query("SELECT DISTINCT pack FROM pictures")}
        for path in (self._images / "converted").glob("*"):
            if path.name not in packs:
                path.unlink()

    def prepared(self, key: str) -> list[Path]:
        """The folders that may hold the prepared shards of `key`. New ones go into the last."""
        return [folder / "prepared" / key for folder in dict.fromkeys((self._folder, self._copies))]

    def _open(self, retry: bool = True) -> sqlite3.Connection:
        if self.writable:
            self._images.mkdir(parents=True, exist_ok=True)
        database = None
        try:
            mode = "rwc" if self.writable else "ro"
            database = sqlite3.connect(f"{self._file.as_uri()}?mode={mode}", uri=True, timeout=60)
            database.executescript(_SCHEMA)
            return database
        except sqlite3.Error as error:
            if database:
                database.close()
            if not self.writable:
                return _empty_database()
            if not (retry and _is_damage(error)):
                raise self._write_error(error) from None
            self._file.unlink()
            return self._open(retry=False)

    def _query(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.Error:
            self._reset()
            return []

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise self._write_error(error) from None
            self._reset()

    def _reset(self) -> None:
        self._database.close()
        if self.writable:
            self._file.unlink(missing_ok=True)
        self._database = self._open() if self.writable else _empty_database()

    def _write_error(self, error: sqlite3.Error) -> Exception:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._file))
        return TpulineError(
            f"{self._file}: cannot be written ({error}). Check the free space and the folder's "
            "permissions, and run again."
        )

    def _image_info(self, *row: Any) -> ImageInfo:
        digest, size, problem, key, width, height, clean, repairs, pack, *stored, hashed = row
        converted = None
        if pack:  # A local pack is stored by name alone, so that the output folder can move.
            uri = pack if "/" in pack else f"{self._images}/converted/{pack}"
            converted = Converted(ByteRange(uri, stored[0], "slice", stored[1]), stored[2])
        facts = StoredImageInfo(width, height, bool(clean), tuple(repairs.split()))
        return ImageInfo(digest, size, problem, key, facts, converted, Frame(*stored[3:]), hashed)


@contextmanager
def workspace_cache(workspace: Workspace, max_side: int | None, writable: bool) -> Iterator[Cache]:
    """The cache of an output. A bucket keeps only the database, which is enough to skip files."""
    folder, small_disk = _versioned_folder(workspace.cache, max_side), workspace.vertex is not None
    workspace.store.download(folder, [_DATABASE])
    try:
        with Cache(workspace.cache, max_side, writable=writable, small_disk=small_disk) as cache:
            yield cache
    finally:
        if writable and (folder / _DATABASE).exists():
            workspace.store.upload(folder)


def forget_images(workspace: Workspace, max_side: int | None, keys: Container[str]) -> None:
    with workspace_cache(workspace, max_side, writable=True) as cache:
        cache.forget(keys)


def other_image_caches(workspace: Workspace, max_side: int | None) -> list[Path]:
    """The folders that are for another `max_side`, or that an earlier release wrote."""
    names, _ = uris.contents(workspace.store.address(workspace.cache))
    folders = (workspace.cache / name for name in names if re.fullmatch(r"v\d+-\w{16}", name))
    return [folder for folder in folders if folder != _versioned_folder(workspace.cache, max_side)]


def _versioned_folder(folder: Path, max_side: int | None) -> Path:
    return folder / f"v{_FORMAT_VERSION}-{key_of(CONVERSION, max_side)}"


def _row(info: ImageInfo) -> tuple[object, ...]:
    width, height, clean, repairs = info.facts
    pack: tuple[object, ...] = (None,) * 4
    if info.converted:
        (uri, size, _, start), digest = info.converted
        pack = uri if in_bucket(uri) else os.path.basename(uri), size, start, digest
    facts = width, height, clean, " ".join(repairs)
    return *info[:4], *facts, *pack, *info.frame, info.perceptual_hash


def _empty_database() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.executescript(_SCHEMA)
    return database


def _is_damage(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@functools.cache
def scratch_folder() -> Path:
    """A temporary folder that lasts as long as the process, since a scan may point into it."""
    folder = tempfile.mkdtemp(prefix="tpuline-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
