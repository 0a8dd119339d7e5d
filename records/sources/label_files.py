"""Label files: finds the image that each row names, and the label files that a folder holds."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from tpuline.records.images import has_image_ending
from tpuline.records.sources.columns import Entry, read_entries
from tpuline.records.sources.finder import Finder
from tpuline.records.sources.listing import SPLIT_NAMES, Candidate, Listing
from tpuline.records.sources.tree import File, Folder, list_ahead
from tpuline.specs.addresses import in_bucket
from tpuline.specs.data import DataSpec
from tpuline.specs.errors import InvalidInputError, some_of
from tpuline.specs.manifests import Split

_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
_PROBED_ROWS = 50


class LabelFile(NamedTuple):
    file: File
    entries: list[Entry]
    split: Split | None = None
    """For rows that give none."""


def add_rows(listing: Listing, labels: LabelFile, data: DataSpec, finder: Finder) -> None:
    listing.used |= {"images", "columns"}
    base = _base(labels, data, finder)
    if data.images is None and base != _home(labels.file):
        listing.warn(labels.file.path, "images_folder", f"its images were found in {base}")
    locations = [_location(base, entry.path) for entry in labels.entries]
    folders = dict.fromkeys(posixpath.dirname(location) for location in locations)
    list_ahead(folder for name in folders if (folder := finder.folder(name)))
    have_endings = 2 * sum(has_image_ending(e.path) for e in labels.entries) > len(locations)
    for entry, location in zip(labels.entries, locations, strict=True):
        row, split = f"line {entry.line} of {labels.file.path}", entry.split or labels.split
        file = _find(location, finder) if entry.path else None
        if file and entry.label:
            listing.candidates.append(Candidate(file, entry.label, split, file.name, entry.group))
        elif file:
            report = listing.ignore if split == "test" else listing.exclude
            report(file.path, "no_label", f"{row} gives it no label")
        elif not entry.path and entry.label:
            listing.exclude(labels.file.path, "missing_file", f"line {entry.line} names no image")
        elif have_endings and not has_image_ending(entry.path) and "/" not in entry.path:
            detail = f"line {entry.line} is not about an image: '{entry.path}'"
            listing.ignore(labels.file.path, "not_a_row", detail)
        else:
            listing.exclude(location, "missing_file", f"named on {row}, but not there")


def find_label_files(folder: Folder, data: DataSpec, finder: Finder) -> list[LabelFile]:
    """Those at the top of `folder` that name images which exist."""
    found = []
    for file in folder.files():
        if file.name.lower().endswith(_ENDINGS):
            try:
                labels = LabelFile(file, read_entries(file, data), _split_in_name(file))
                _base(labels, data, finder)
                found.append(labels)
            except InvalidInputError:
                continue
    if any(labels.split == "train" for labels in found):
        return [labels for labels in found if labels.split]  # Not a sample submission, say.
    return found


def require_one_reading(folder: Folder, found: Sequence[LabelFile]) -> None:
    splits = [labels.split for labels in found]
    if len(set(splits) - {None}) < len(found) > 1:
        raise InvalidInputError(
            f"data.source: {folder.path} has several label files "
            f"({some_of(labels.file.name for labels in found)}). Name one of them, as in "
            f"{found[0].file.path}."
        )


def explain_label_files(folder: Folder, data: DataSpec, finder: Finder) -> None:
    """When nothing else could be read, raises what is wrong with the folder's label file."""
    files = [file for file in folder.files() if file.name.lower().endswith(_ENDINGS)]
    for file in sorted(files, key=lambda file: -file.place.size)[:1]:
        _base(LabelFile(file, read_entries(file, data)), data, finder)


def _split_in_name(file: File) -> Split | None:
    words = re.findall("[a-z]+", file.name.lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def _home(file: File) -> str:
    return file.path.rpartition("/")[0]


def _base(labels: LabelFile, data: DataSpec, finder: Finder) -> str:
    """Where relative paths start: at data.images, at the file, or in the one folder that fits."""
    paths = [entry.path for entry in labels.entries if entry.path]
    probes = paths[:: max(1, len(paths) // _PROBED_ROWS)]

    def fits(base: str) -> bool:
        return any(_find(_location(base, path), finder) for path in probes)

    home = finder.require(data.images, "data.images").path if data.images else _home(labels.file)
    if fits(home):
        return home
    around = finder.folder(home) if data.images is None else None
    fitting = [folder for folder in (around.folders() if around else []) if fits(folder.path)]
    namesakes = [f for f in fitting if f.name.startswith(labels.file.name.partition(".")[0])]
    if len(namesakes or fitting) == 1:
        return (namesakes or fitting)[0].path
    first = next((entry for entry in labels.entries if entry.path), labels.entries[0])
    hint = f" Its names fit {some_of(folder.name for folder in fitting)}." if fitting else ""
    raise InvalidInputError(
        f"{labels.file.path}:{first.line}: {_location(home, first.path)} does not exist, and nor "
        f"do the other images.{hint} Paths must be gs:// addresses, or paths on this machine; set "
        "data.images to the folder where relative ones start."
    )


def _location(base: str, path: str) -> str:
    if in_bucket(path):
        return path
    path = path.replace("\\", "/").removeprefix("file://")
    if in_bucket(base) and not path.startswith("/"):
        return "gs:/" + posixpath.normpath(f"{base[4:]}/{path}")
    joined = posixpath.join(base, path)
    # On a disk, `..` must follow links, which only the file system can do.
    return joined if ".." in path and posixpath.isdir(base) else posixpath.normpath(joined)


def _find(location: str, finder: Finder) -> File | None:
    parent, name = posixpath.split(location)
    folder = finder.folder(parent)
    if folder is None:
        return None
    found = folder.find(name)
    return found if isinstance(found, File) else folder.find_image(name)
