"""Content digests, cache keys, and cheap checks of whether a file has changed."""

import functools
import json
import os
import re
import uuid
from pathlib import Path

import xxhash


def file_stamp(status: os.stat_result) -> str:
    """Changes when a file does. It includes ctime, because a program can reset mtime."""
    return f"{status.st_ino:x}:{status.st_size:x}:{status.st_mtime_ns:x}:{status.st_ctime_ns:x}"


@functools.cache
def boot_id() -> str:
    """Changes when the machine restarts, which loses what had not reached the disk."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else uuid.uuid4().hex


def digest_bytes(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def new_digest() -> xxhash.xxh3_128:
    """An incremental `digest_bytes`, for content that comes in pieces."""
    return xxhash.xxh3_128()


def digest_file(path: Path) -> str:
    digest = new_digest()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """A short cache key for `parts`, which must be serialisable as JSON."""
    return digest_bytes(json.dumps(parts, sort_keys=True).encode())[:16]


def first_damaged_file(folder: Path, digests: dict[str, str]) -> Path | None:
    """The first of the files that is missing or has changed."""
    for name, digest in digests.items():
        path = folder / name
        if not path.is_file() or digest_file(path) != digest:
            return path
    return None


def is_key(name: str) -> bool:
    """True if `key_of` could have returned `name`."""
    return bool(re.fullmatch(r"[0-9a-f]{16}", name))
