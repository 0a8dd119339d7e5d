"""Reads a label file, and adds the images that it names to a listing."""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from tpuline.records.sources.image_paths import Locator, locate
from tpuline.records.sources.image_tables import IMAGE_NAME, ImageTable, open_table
from tpuline.records.sources.label_columns import Entries, Entry, read_entries
from tpuline.records.sources.listing import SPLIT_NAMES, Candidate, Listing
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.records.sources.tree import File
from tpuline.specs.dataset import Split
from tpuline.specs.image_sections import ImageDataSpec

# Rows such as a total or an author's note. With more than this, they count as missing images.
_MAX_REMARKS = 3
_SPLIT_SUFFIX = re.compile(r"[-_ ]?(images|imgs|data|set)$")


class LabelFile(NamedTuple):
    file: File
    entries: list[Entry]
    locator: Locator
    split: Split | None
    """The split of rows that name none."""
    guessed: bool
    columns: dict[str, str]

    @classmethod
    def read(
        cls,
        file: File,
        data: ImageDataSpec,
        finder: PathResolver,
        split: Split | None = None,
        read_labels: Callable[[ImageTable], Entries] | None = None,
    ) -> Self:
        """Without `read_labels`, each row has one label."""
        table = ImageTable(open_table(file, finder.cache, data), data)
        entries, guessed, columns = read_labels(table) if read_labels else read_entries(table, data)
        locator = locate(file, entries, data.images, finder)
        return cls(file, entries, locator, split, guessed, columns)


def add_rows(listing: Listing, labels: LabelFile) -> None:
    listing.used |= {"images", "columns"}
    listing.note_columns(labels.columns)
    table_path, locator = labels.file.path, labels.locator
    if locator.note:
        listing.warn(table_path, "images_folder", f"its images were found {locator.note}")
    locator.list_ahead([entry.path for entry in labels.entries])
    files = [locator.find(entry.path) if entry.path else None for entry in labels.entries]
    pairs = list(zip(labels.entries, files, strict=True))
    classes = {entry.label for entry, file in pairs if file and entry.label}
    has_splits = labels.split or any(entry.split for entry in labels.entries)
    by_path = {} if has_splits else _splits_in_paths({f.path: e.label for e, f in pairs if f})
    non_examples = [e for e, file in pairs if not file and not _is_meant_as_example(e, classes)]
    remarks = set(non_examples) if len(non_examples) <= _MAX_REMARKS else set()
    for entry, file in pairs:
        row, split = f"line {entry.line} of {table_path}", entry.split or labels.split
        if file and entry.label:
            split = split or by_path.get(file.path)
            listing.candidates.append(Candidate(file, entry.label, split, file.name, entry.group))
        elif file:
            report = listing.ignore if split == "test" else listing.exclude
            report(file.path, "no_label", f"{row} gives it no label")
        elif not entry.path and entry.label:
            listing.exclude(table_path, "missing_file", f"line {entry.line} names no image")
        elif entry not in remarks:
            path = locator.location(entry.path)
            listing.exclude(path, "missing_file", f"named on {row}, but not there")
        else:
            detail = f"line {entry.line} is not about an image: '{entry.path}'"
            listing.ignore(table_path, "not_a_row", detail)


def _is_meant_as_example(entry: Entry, classes: set[str]) -> bool:
    return entry.label in classes or "/" in entry.path or bool(IMAGE_NAME.search(entry.path))


def _splits_in_paths(labels: Mapping[str, str]) -> dict[str, Split]:
    """The split of each image under train/, val/ or the like. `labels` maps paths to classes."""
    prefix_length = posixpath.commonprefix(list(labels)).rfind("/") + 1
    splits: dict[str, Split] = {}
    for path, label in labels.items():
        for name in path[prefix_length:].split("/")[:-1]:
            word = _SPLIT_SUFFIX.sub("", name.lower())
            if name != label and word in SPLIT_NAMES:
                splits.setdefault(path, SPLIT_NAMES[word])
    return splits if {"train"} < set(splits.values()) else {}
