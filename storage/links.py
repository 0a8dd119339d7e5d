"""Stores identical files once, as hard links."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

# People edit small files, such as labels.txt, and an edit would change every link.
_MIN_BYTES = 1 << 20


def link_or_copy(source: Path, destination: Path) -> None:
    """Link a large file and make it read-only. Copy a small one, or if the disk has no links."""
    status = source.stat()
    if status.st_size >= _MIN_BYTES:
        with suppress(OSError):
            os.link(source, destination)
            os.chmod(destination, stat.S_IMODE(status.st_mode) & ~0o222)
            return
    if not destination.exists():
        shutil.copyfile(source, destination)
