"""File and folder writes that either complete or leave nothing behind."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tpuline.specs.errors import InvalidInputError


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has written it.

    Turn `durable` off to skip fsync, for a file that is checked before use and can be made again.
    """
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is a folder or a device. Name a regular file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    with atomic_path(path, durable=durable) as partial, partial.open("wb", 1 << 20) as file:
        yield file


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` once the block has filled it."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A failed copy names its source.
            error.filename = str(folder)
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def copy_folder(
    source: Path, destination: Path, copy: Callable[[Path, Path], object] = shutil.copyfile
) -> None:
    """Like `shutil.copytree`, but it raises the first `OSError` and not a list of all of them."""
    destination.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.is_dir():
            copy_folder(path, destination / path.name, copy)
        else:
            copy(path, destination / path.name)


def preallocate(file: BinaryIO, size: int) -> None:
    """Reserve disk space for `size` bytes, which makes writing them much cheaper."""
    if size and hasattr(os, "posix_fallocate"):
        with suppress(OSError):  # If the disk is full, writing will say so.
            os.posix_fallocate(file.fileno(), 0, size)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
