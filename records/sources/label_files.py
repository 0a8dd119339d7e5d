"""Turns the rows of a label file into candidates."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple, Self

from tpuline.records.sources.columns import Entry, read_entries
from tpuline.records.sources.finder import Finder
from tpuline.records.sources.listing import SPLIT_NAMES, Candidate, Listing
from tpuline.records.sources.locating import Locator, locate
from tpuline.records.sources.tables import mentions_an_image
from tpuline.records.sources.tree import File
from tpuline.specs.data import DataSpec
from tpuline.specs.manifests import Split


class LabelFile(NamedTuple):
    file: File
    entries: list[Entry]
    locator: Locator
    split: Split | None
    """For rows that give none."""

    @classmethod
    def read(cls, file: File, data: DataSpec, finder: Finder, split: Split | None = None) -> Self:
        entries = read_entries(file, data)
        return cls(file, entries, locate(file, entries, data.images, finder), split)


def add_rows(listing: Listing, labels: LabelFile) -> None:
    listing.used |= {"images", "columns"}
    table, locator = labels.file.path, labels.locator
    if locator.note:
        listing.warn(table, "images_folder", f"its images were found {locator.note}")
    locator.list_ahead([entry.path for entry in labels.entries])
    files = [locator.find(entry.path) if entry.path else None for entry in labels.entries]
    pairs = list(zip(labels.entries, files, strict=True))
    classes = {entry.label for entry, file in pairs if file and entry.label}
    stated = labels.split or any(entry.split for entry in labels.entries)
    by_path = {} if stated else _splits_in_paths([file.path for file in files if file])
    for entry, file in pairs:
        row, split = f"line {entry.line} of {table}", entry.split or labels.split
        if file and entry.label:
            split = split or by_path.get(file.path)
            listing.candidates.append(Candidate(file, entry.label, split, file.name, entry.group))
        elif file:
            report = listing.ignore if split == "test" else listing.exclude
            report(file.path, "no_label", f"{row} gives it no label")
        elif not entry.path and entry.label:
            listing.exclude(table, "missing_file", f"line {entry.line} names no image")
        elif entry.label in classes or mentions_an_image(entry.path) or "/" in entry.path:
            path = locator.location(entry.path)
            listing.exclude(path, "missing_file", f"named on {row}, but not there")
        else:
            detail = f"line {entry.line} is not about an image: '{entry.path}'"
            listing.ignore(table, "not_a_row", detail)


def _splits_in_paths(paths: Sequence[str]) -> dict[str, Split]:
    """Images that all lie in train/, val/ and the like are split already."""
    shared = posixpath.commonprefix(list(paths)).rfind("/") + 1
    found = {}
    for path in paths:
        folders = path[shared:].lower().split("/")[:-1]
        split = next((SPLIT_NAMES[name] for name in folders if name in SPLIT_NAMES), None)
        if split is None:
            return {}
        found[path] = split
    return found if "train" in found.values() else {}
