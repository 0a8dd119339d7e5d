"""Resolves a path or a gs:// URI to a file or a folder, even one inside an archive."""

import os

from tpuline.records.cache import Cache
from tpuline.records.images.decoder import has_image_ending
from tpuline.records.sources import archives, other_formats
from tpuline.records.sources.listing import Listing, OtherTaskError
from tpuline.records.sources.tree import (
    BucketFolder,
    File,
    Folder,
    LocalFolder,
    bucket_file,
    local_file,
)
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.storage import gcs


def absolute_location(location: str) -> str:
    """`location` as an absolute path or a URI, without a trailing slash."""
    return (location if in_bucket(location) else os.path.join(os.getcwd(), location)).rstrip("/")


def unwrap_archive(entry: Folder | File) -> Folder | File:
    """Descend into an archive for as long as it holds one folder and nothing else."""
    while isinstance(entry, Folder) and entry.is_packed and not entry.files():
        if len(entry.folders()) != 1:
            break
        [entry] = entry.folders()
    return entry


class PathResolver:
    def __init__(self, cache: Cache, listing: Listing) -> None:
        self.cache = cache
        self._listing = listing
        self._folders: dict[str, Folder | None] = {}

    def require(self, location: str, key: str) -> Folder | File:
        """The file or folder at `location`, from the spec's `key`. An archive comes as a folder."""
        location = absolute_location(location)
        entry = self._file(location) or self.folder(location)
        other_formats.refuse_by_ending([entry] if isinstance(entry, File) else [])
        if isinstance(entry, File) and has_image_ending(entry.name):
            raise InvalidInputError(f"{key}: {location} is one image. Name a folder or a table.")
        if isinstance(entry, File) and archives.is_archive(entry):
            entry = self._folders[location] = self._folders.get(location) or self._open(entry)
        if entry is None or (isinstance(entry, BucketFolder) and not any(entry.entries)):
            hint = "" if in_bucket(location) else ": a relative one starts at the spec's folder"
            raise OtherTaskError(f"{key}: {location} does not exist. Check the path{hint}.")
        return entry

    def find(self, location: str) -> Folder | File | None:
        """The file or folder at `location`, which may be relative. An archive comes as a folder."""
        if (file := self._file(location)) and archives.is_archive(file):
            return self._open(file)
        folder = None if file else self.folder(location)
        return (
            None if isinstance(folder, BucketFolder) and not any(folder.entries) else file or folder
        )

    def folder(self, location: str) -> Folder | None:
        if location not in self._folders:
            self._folders[location] = self._locate(location)
        return self._folders[location]

    def _locate(self, location: str) -> Folder | None:
        if in_bucket(location):
            if not _passes_through_archive(location):
                return BucketFolder(location)
        elif os.path.isdir(location or "/"):
            return LocalFolder(os.path.realpath(location) if "/.." in location else location or "/")
        parent, _, name = location.rpartition("/")
        if not name.lower().endswith(archives.ARCHIVE_ENDINGS):
            parent_folder = self.folder(parent) if parent else None
            entry = parent_folder.find(name) if parent_folder else None
            return entry if isinstance(entry, Folder) else None
        if archive := self._file(location):
            return self._open(archive)
        return BucketFolder(location) if in_bucket(location) else None

    def _file(self, location: str) -> File | None:
        parent, _, name = location.rpartition("/")
        if in_bucket(location) and (blob := gcs.find(location)):
            return bucket_file(location, blob)
        if not in_bucket(location) and os.path.exists(location):
            return None if os.path.isdir(location) else local_file(location)
        parent_folder = self.folder(parent) if _passes_through_archive(parent) else None
        return parent_folder.entries.files.get(name) if parent_folder else None

    def _open(self, archive: File) -> Folder:
        return archives.open_archive(archive, self.cache, self._listing)


def _passes_through_archive(location: str) -> bool:
    parts = location.lower().split("/")[3 if in_bucket(location) else 0 :]  # Skip gs://bucket.
    return any(part.endswith(archives.ARCHIVE_ENDINGS) for part in parts)
